"""Every operation, field, live event and metric of commit 8165ebf still exists."""

from pathlib import Path

from tests.http.api_surface import collect_api_surface

RELEASED_API_PATH = Path(__file__).parents[1] / "data" / "released_api.txt"


async def test_no_released_name_is_missing(serve):
    actual = await collect_api_surface(await serve())
    lines = (line.partition(": ") for line in RELEASED_API_PATH.read_text().splitlines())
    missing = {key: set(names.split()) - actual[key] for key, _, names in lines}
    assert {key: names for key, names in missing.items() if names} == {}
