"""The HTTP server: routes, authentication, errors and the OpenAPI description."""
