"""Helpers for tests that place calls to a running server."""

from prometheus_client.parser import text_string_to_metric_families


async def get_metrics(api):
    families = text_string_to_metric_families((await api("GET", "/metrics")).decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def send_text_and_wait(caller, text="Hello"):
    sound_count = len(caller.sounds)
    caller.send("user:text", text=text)
    await caller.wait_until(lambda: len(caller.sounds) > sound_count)
