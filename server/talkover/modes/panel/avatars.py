"""Converts an uploaded image to an avatar, decoding it in bounded memory."""

import io

from PIL import ExifTags, Image, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from talkover.errors import InvalidInputError

AVATAR_SIZE = 256, 256
IMAGE_FORMATS = "JPEG", "PNG", "WEBP", "GIF", "AVIF"
MAX_PIXELS = 64_000_000
MAX_SIDE_PIXELS = 65_535  # each row has a fixed memory overhead
MAX_DECODE_BYTES = 160_000_000
# These decoders allocate several copies of the frame.
DECODE_BYTES_PER_PIXEL = {"WEBP": 12, "AVIF": 13, "GIF": 2}
JPEG_START_OF_SCAN = b"\xff\xda"


class ImageTooLargeError(InvalidInputError):
    """An image exceeds the limit on its pixel count, side length or decoder memory."""


def create_avatar(data: bytes) -> bytes:
    """Return the image file `data` as an upright, square WebP image without metadata.

    Raises `ImageTooLargeError`, or `InvalidInputError` if `data` cannot be decoded.
    """
    try:
        with Image.open(io.BytesIO(data), formats=IMAGE_FORMATS) as image:
            _validate_size(image, data)
            image.draft("RGB", AVATAR_SIZE)  # a JPEG can be decoded at a reduced scale
            square = ImageOps.fit(_reduce_center_square(image), AVATAR_SIZE)
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        square.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(square, in_place=True)
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(f"The picture has over {MAX_PIXELS:,} pixels.") from error
    except (OSError, ValueError, SyntaxError, RuntimeError) as error:
        raise InvalidInputError(
            f"That is no whole picture. Use {', '.join(IMAGE_FORMATS)}."
        ) from error
    square.info.clear()
    square.save(output := io.BytesIO(), "WEBP")
    return output.getvalue()


def _validate_size(image: ImageFile.ImageFile, data: bytes) -> None:
    max_pixels = min(MAX_PIXELS, int(MAX_DECODE_BYTES / _estimate_bytes_per_pixel(image, data)))
    if image.width * image.height > max_pixels or max(image.size) > MAX_SIDE_PIXELS:
        raise ImageTooLargeError(
            f"The picture is {image.width} x {image.height} pixels. The limit for this kind of "
            f"{image.format} file is {max_pixels:,} pixels, and {MAX_SIDE_PIXELS:,} a side. "
            "Scale it down."
        )


def _estimate_bytes_per_pixel(image: ImageFile.ImageFile, data: bytes) -> float:
    """Estimate the decoder's peak memory from the header of an `image` that was just opened."""
    if isinstance(image, JpegImageFile):
        # Pillow stops after the first scan's header, whose length gives its component count.
        assert image.fp
        scan_offset = image.fp.tell() - 8 - 2 * image.layers
        if data.startswith(JPEG_START_OF_SCAN, scan_offset) and not image.info.get("progressive"):
            return 1
        # With several scans, libjpeg buffers every 16-bit coefficient, whatever the output size.
        samples = [horizontal * vertical for _, horizontal, vertical, _ in image.layer]
        return 2 * sum(samples) / max(samples) if any(samples) else 1
    if image.format in DECODE_BYTES_PER_PIXEL:
        return DECODE_BYTES_PER_PIXEL[image.format]
    frame_count = 2 if getattr(image, "is_animated", False) else 1
    return frame_count * (1 if image.mode in ("1", "L", "P") else 4)


def _reduce_center_square(image: Image.Image) -> Image.Image:
    """Crop and shrink `image` in strips, so that no full-size RGBA copy is made."""
    factor = max(1, min(image.size) // (2 * AVATAR_SIZE[0]))
    side = min(image.size) // factor
    left, top = ((length - side * factor) // 2 for length in image.size)
    square = Image.new("RGBA", (side, side))
    for row in range(side):
        strip = image.crop(
            (left, top + row * factor, left + side * factor, top + (row + 1) * factor)
        )
        square.paste(strip.convert("RGBA").reduce(factor), (0, row))
    return square
