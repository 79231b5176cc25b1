import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from gaze_common.errors import GazeError
from gaze_common.formats.images import read_colour, read_grey

GREY = np.random.default_rng(0).integers(0, 256, (24, 32), np.uint8)
VARIANTS = {
    "grey": GREY,
    "colour": np.dstack([GREY] * 3),
    "alpha": np.dstack([GREY] * 3 + [np.full_like(GREY, 200)]),
    "16-bit": GREY.astype(np.uint16) * 257,
    "12-bit": np.round(GREY * (4095 / 255)).astype(np.uint16),
    "16-bit colour": np.dstack([GREY.astype(np.uint16) * 257] * 3),
    "12-bit colour": np.dstack([np.round(GREY * (4095 / 255)).astype(np.uint16)] * 3),
}


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_the_same_grey(tmp_path, variant, suffix):
    path = tmp_path / f"bild ü{suffix}"
    path.write_bytes(cv2.imencode(suffix, VARIANTS[variant])[1])
    np.testing.assert_array_equal(read_grey(path), GREY)


def test_colour_is_bgr(tmp_path):
    Image.new("RGB", (2, 2), (200, 100, 50)).save(tmp_path / "a.png")
    assert read_colour(tmp_path / "a.png")[0, 0].tolist() == [50, 100, 200]
    assert read_grey(tmp_path / "a.png")[0, 0] == 124


def test_a_photograph_is_rotated_by_exif_as_in_opencv(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_allclose(read_grey(tmp_path / "a.jpg"), cv2.imread(str(tmp_path / "a.jpg"), 0), atol=1)


def forge_png_size(width, height):
    content = bytearray(cv2.imencode(".png", GREY)[1])
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return content


INVALID_FILES = {
    "not an image": b"",
    "truncated": cv2.imencode(".jpg", GREY)[1].tobytes()[:-200],
    "floating point": cv2.imencode(".tif", GREY.astype("f4"))[1].tobytes(),
    "images may have": forge_png_size(11_800, 11_800),
    "more than the limit": forge_png_size(100_000, 100_000),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_files_are_refused_by_name_with_no_stderr_output(tmp_path, capfd, cause):
    (tmp_path / "frame.png").write_bytes(INVALID_FILES[cause])
    with pytest.raises(GazeError, match=f"frame.png: .*{cause}"):
        read_grey(tmp_path / "frame.png")
    assert capfd.readouterr().err == ""
