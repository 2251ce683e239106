/** @typedef {{currentTarget: HTMLInputElement}} FieldEvent */

/**
 * Bind form fields to the properties of an object.
 * @param {Record<string, any>} values
 * @param {(changes: Record<string, any>) => void} onChange receives the edited property
 * @param {string | null} [emptyValue] the value of an empty field
 * @returns {(name: string) => object} returns the `value` and `onInput` props for the property `name`
 */
export function createFieldBinder(values, onChange, emptyValue = "") {
  return (name) => ({
    value: values[name] ?? "",
    onInput: (/** @type {FieldEvent} */ event) => onChange({ [name]: event.currentTarget.value || emptyValue }),
  });
}
