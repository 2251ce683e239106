/** @import { Config } from "../hooks/use-config.js" */

/**
 * @param {Config | null} config
 * @param {Record<string, number>} overrides the turn-taking rules that the user changed
 * @returns {Record<string, number>} the value of every rule in `config`, or `overrides` until `config` has loaded
 */
export function resolveRules(config, overrides) {
  if (!config) return overrides;
  const rules = Object.entries(config.rules);
  return Object.fromEntries(rules.map(([name, rule]) => [name, overrides[name] ?? rule.default]));
}
