/** Entry point of /docs: Swagger UI on the server's OpenAPI document. */
import { requestApi } from "./lib/api.js";

const { SwaggerUIBundle } = /** @type {any} */ (globalThis);

document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);

// The document's paths are relative to the application, which may be mounted under a path prefix.
const servers = [{ url: new URL(".", location.href).href.replace(/\/$/, "") }];

SwaggerUIBundle({
  domNode: document.querySelector("main"),
  spec: { ...(await requestApi("openapi.json")), servers },
  validatorUrl: null, // the default is a third-party host
  defaultModelRendering: "model", // shows each field's type, limits and description
  defaultModelsExpandDepth: 0,
});
