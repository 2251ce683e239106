"""The OpenAPI description, generated from the types that validate requests."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from talkover.http.endpoints import Endpoint
from talkover.http.errors import ErrorResponse

JSON_MEDIA_TYPE = "application/json"
BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}
SCHEMA_MODES = {"body": "validation", "return": "serialization"}


def create_openapi_document(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    """Return the OpenAPI 3.1 description of `endpoints`."""
    adapters: list[Any] = [("error", "serialization", TypeAdapter(ErrorResponse))]
    adapters += [
        ((endpoint, part), schema_mode, adapter)
        for endpoint in endpoints
        for part, schema_mode in SCHEMA_MODES.items()
        if (adapter := endpoint.get_adapter(part))
    ]
    schemas, definitions = TypeAdapter.json_schemas(
        adapters, ref_template="#/components/schemas/{model}"
    )
    contents = {key: {JSON_MEDIA_TYPE: {"schema": schema}} for (key, _), schema in schemas.items()}
    paths: dict[str, Any] = {}
    for endpoint in endpoints:
        operation = _describe_operation(endpoint, contents)
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "talkover", "version": version("talkover")},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_operation(endpoint: Endpoint, contents: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    request = contents.get((endpoint, "body"), {}) | dict.fromkeys(
        endpoint.request_media_types, BINARY_CONTENT
    )
    response = contents.get((endpoint, "return")) or {
        media: {} for media in endpoint.response_media_types
    }
    status = endpoint.status if response or endpoint.status == 101 else 204
    return {
        "operationId": endpoint.operation_id,
        "summary": inspect.getdoc(endpoint.function),
        "tags": [endpoint.tag],
        "security": [] if "anyone" in endpoint.allow else [{"token": []}],
        "parameters": _describe_parameters(endpoint),
        **({"requestBody": {"required": True, "content": request}} if request else {}),
        "responses": {
            str(status): {"description": "Success"} | ({"content": response} if response else {}),
            "default": {"description": "An error", "content": contents["error"]},
        },
    }


def _describe_parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    query = adapter.json_schema() if (adapter := endpoint.get_adapter("query")) else {}
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ] + [
        {"name": name, "in": "query", "schema": schema}
        for name, schema in query.get("properties", {}).items()
    ]
