"""Lists the public names of a running server: operations, fields, events and metrics.

To regenerate tests/data/released_api.txt, start the release with `--engines=scripted`, and run
`python -m tests.http.api_surface URL`.
"""

import asyncio
import re
import sys
from collections import defaultdict

import aiohttp
import msgpack

CLIENT_EVENTS = {
    "user:interrupt": {},
    "user:busy": {},
    "user:unclear": {},
    "user:talk": {"pressed": False},
    "rules:update": {"rules": {}},
    "conversation:end": {},
}


def list_schema_fields(schema, document, path=""):
    """Yield each nested field of `schema` as `a.b`, and each value of an enum as `a.b=value`."""
    if reference := schema.get("$ref"):
        schema = document["components"]["schemas"][reference.rpartition("/")[2]]
    for value in schema.get("enum", [schema["const"]] if "const" in schema else []):
        yield f"{path}={value}"
    for name, field in schema.get("properties", {}).items():
        yield (field_path := f"{path}.{name}".lstrip("."))
        yield from list_schema_fields(field, document, field_path)
    for nested in *schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties"):
        if isinstance(nested, dict):
            yield from list_schema_fields(nested, document, path)


def collect_operations(document):
    names = defaultdict(set)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            names[f"{route} operationId"].add(operation["operationId"])
            for parameter in operation["parameters"]:
                name = parameter["name"]
                fields = list_schema_fields(parameter["schema"], document, name)
                names[f"{route} {parameter['in']}"] |= {name, *fields}
            bodies = {"request": operation.get("requestBody")} | operation["responses"]
            for part, body in bodies.items():
                if body is not None:
                    key = "any error" if part == "default" else f"{route} {part}"
                    names[key] |= {*body.get("content", ["empty"])}
                    for content in body.get("content", {}).values():
                        names[key] |= {*list_schema_fields(content.get("schema", {}), document)}
    return names


async def collect_events(http):
    """Return the fields of each server event in one call, which sends every client event."""
    names = defaultdict(set)

    async def send_event(event_type, **fields):
        await socket.send_bytes(msgpack.packb({"type": event_type, **fields}))

    async def receive_until(event_type):
        while True:
            event = msgpack.unpackb(await socket.receive_bytes())
            names[f"event {event['type']}"] |= event.keys()
            assert event["type"] != "error" or event_type == "error", event
            if event["type"] == event_type:
                return

    async with asyncio.timeout(30), http.ws_connect("/api/calls/socket") as socket:
        await send_event("call:start")
        await send_event("user:text", text="Tell me about bees.")
        await receive_until("turn:metrics")
        await send_event("no:such:event")
        await receive_until("error")
        for event_type, fields in CLIENT_EVENTS.items():
            await send_event(event_type, **fields)
        await receive_until("conversation:ended")
    return names


async def collect_api_surface(url):
    """Return the names that the server at `url` exposes, by operation part, event and metric."""
    async with aiohttp.ClientSession(url, raise_for_status=True) as http:
        names = await collect_events(http)
        names |= collect_operations(await (await http.get("/openapi.json")).json())
        exposition = await (await http.get("/metrics")).text()
    for name, metric_type in re.findall(r"^# TYPE (\w+)(?<!_created) (\w+)$", exposition, re.M):
        names[f"metric {metric_type}"].add(name)
    return names


if __name__ == "__main__":
    for key, names in sorted(asyncio.run(collect_api_surface(sys.argv[1])).items()):
        print(f"{key}: {' '.join(sorted(names))}")
