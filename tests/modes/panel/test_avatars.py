import io
import subprocess
import sys

import pytest
from PIL import Image

from talkover.modes.panel.avatars import create_avatar

PEAK_MEMORY_SCRIPT = """
import re, sys
from talkover.modes.panel.avatars import create_avatar
create_avatar(sys.stdin.buffer.read())
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def encode_image(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("mode", "size", "format", "options", "max_megabytes"),
    [
        ("1", (8000, 8000), "PNG", {}, 120),
        ("RGB", (8000, 8000), "JPEG", {"subsampling": 0}, 70),
        ("RGB", (5712, 4284), "JPEG", {"progressive": True}, 130),
        ("RGBA", (7680, 4320), "PNG", {"compress_level": 1}, 200),
        ("RGB", (4032, 3024), "WEBP", {"method": 0}, 220),
    ],
)
def test_a_large_image_is_decoded_in_bounded_memory(mode, size, format, options, max_megabytes):
    data = encode_image(Image.new(mode, size), format, **options)
    peak_kb = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT], input=data)
    assert int(peak_kb) < max_megabytes * 1000


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_a_palette_image_keeps_its_center_colors_and_transparency(format):
    image = Image.new("P", (3300, 1100), 2)
    image.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    image.paste(0, (1100, 0, 1650, 1100))
    image.paste(1, (1650, 0, 2200, 1100))
    avatar = Image.open(io.BytesIO(create_avatar(encode_image(image, format, transparency=0))))
    assert avatar.getpixel((2, 128))[3] == 0
    assert avatar.getpixel((253, 128)) == pytest.approx((255, 0, 0, 255), abs=5)
