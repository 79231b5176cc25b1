"""Image files, and any image as the 8-bit grey that the pipeline works on."""

import warnings
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from gaze_common.arrays import Array
from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError
from gaze_common.formats.reading import report_read_errors
from gaze_common.limits import MAX_FRAME_PIXELS, MAX_PANORAMA_PIXELS, MAX_POINTS, check_pixels

IMAGE_SUFFIXES = (".avif", ".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def convert_to_grey(image: Array) -> Array:
    """Returns 2D uint8 from a grey, BGR or BGRA image of 8 or 16 bits.

    Cameras put 8, 10 or 12 bits in 16-bit pixels, so these are scaled by the smallest depth that holds the maximum.
    """
    image = np.asarray(image)
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.ndim not in (2, 3) or channels not in (1, 3, 4) or image.dtype not in (np.uint8, np.uint16):
        raise GazeError(f"expected a grey, BGR or BGRA image of 8 or 16 bits, not {image.dtype} of shape {image.shape}")
    check_pixels(image.shape[1], image.shape[0], MAX_PANORAMA_PIXELS)
    grey = image.reshape(image.shape[:2]) if channels == 1 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if grey.dtype == np.uint16:
        max_value = grey.max()
        full_scale = next(full_scale for full_scale in (255, 1023, 4095, 65535) if max_value <= full_scale)
        grey = cv2.convertScaleAbs(grey, alpha=255 / full_scale)
    return np.ascontiguousarray(grey)


def open_image(source: str | Path | BinaryIO, max_pixels: int) -> ImageFile.ImageFile:
    """Returns an image whose size is within the limit, with its pixels not yet decoded."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(source)
    except Image.DecompressionBombError as error:
        raise GazeError(f"the image has more than the limit of {max_pixels:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise GazeError("not an image in a usual format, such as PNG, JPEG or TIFF") from error
    check_pixels(*image.size, max_pixels)
    return image


def read_grey(path: str | Path) -> Array:
    """Returns an image file as 2D uint8, rotated by its EXIF orientation as viewers and `cv2.imread` do."""
    return _read_pixels(path, "L", MAX_FRAME_PIXELS)


def read_image_size(path: str | Path) -> tuple[int, int]:
    """Returns the width and height that `read_grey` gives."""
    with report_read_errors(path, "image"), open_image(path, MAX_PANORAMA_PIXELS) as image:
        width, height = image.size
        return (height, width) if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) else (width, height)


def read_colour(path: str | Path) -> Array:
    """Returns a panorama or other image file as upright (H, W, 3) uint8 BGR."""
    image = _read_pixels(path, "RGB", MAX_PANORAMA_PIXELS)
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR, dst=image)


def read_depth(path: str | Path) -> Array:
    """Returns a 16-bit single-channel image file as 2D uint16, unscaled."""
    with report_read_errors(path, "image"), open_image(path, MAX_POINTS) as image:
        if not image.mode.startswith("I"):
            kind = "floating-point" if image.mode == "F" else "8-bit or colour"
            raise GazeError(f"a depth image has one channel of 16 bits; this one has {kind} pixels")
        return np.array(image).astype(np.uint16)


def encode_png(image: Array) -> bytes:
    """`image` is grey or BGR, of 8 or 16 bits."""
    return cv2.imencode(".png", image)[1].tobytes()


def write_png(path: str | Path, image: Array) -> None:
    with atomic_write(path) as stream:
        stream.write(encode_png(image))


def _read_pixels(path: str | Path, mode: str, max_pixels: int) -> Array:
    with report_read_errors(path, "image"), open_image(path, max_pixels) as file:
        file.draft(mode, file.size)  # for grey, a JPEG then skips its colour planes
        if mode == "L" and file.mode.startswith("RGB") and ";16" in str(file.tile):  # Pillow would keep the high bytes
            file.load()  # only to raise if the file is damaged
            return convert_to_grey(
                np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR))
            )
        ImageOps.exif_transpose(file, in_place=True)
        image: Image.Image = file
        if image.mode == "F":
            raise GazeError("the pixels are floating point; save the image with 8 or 16 bits")
        if image.mode.startswith("I"):
            image = Image.fromarray(convert_to_grey(np.array(image).astype(np.uint16)))
        image.info.pop("transparency", None)  # ignored in any case, but Pillow would print a warning
        return np.array(image if image.mode == mode else image.convert(mode))
