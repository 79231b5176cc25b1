import array
import gzip
import struct
import subprocess
import sys
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.rvl import encode_rvl

from gaze_common.errors import GazeError
from gaze_common.formats.compression import zstd
from gaze_common.messages.grey import decode_grey
from gaze_common.messages.images import decode_depth, decode_image

RED_GREEN_BLUE = {"r": 200, "g": 100, "b": 50, "a": 7}
EXPECTED_GREY = 124  # 0.299 r + 0.587 g + 0.114 b


def make_raw_image(pixels, encoding, padding=0, big_endian=False, height=None):
    rows = [row.tobytes() + b"\xff" * padding for row in pixels.astype(pixels.dtype.newbyteorder("<>"[big_endian]))]
    size = {"height": height or len(pixels), "width": pixels.shape[1], "step": len(rows[0])}
    return SimpleNamespace(encoding=encoding, is_bigendian=big_endian, data=array.array("B", b"".join(rows)), **size)


def make_compressed_image(message_format, payload):
    return SimpleNamespace(format=message_format, data=array.array("B", payload))


def encode_png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("encoding", "dtype", "channels"),
    [("bgr8", "u1", (3,)), ("mono16", "u2", ()), ("rgba16", "u2", (4,)), ("32FC1", "f4", ()), ("16SC2", "i2", (2,))],
)
def test_padded_rows_and_byte_order_do_not_corrupt_pixels(encoding, dtype, channels, padding, big_endian):
    pixels = np.random.default_rng(0).integers(0, 255, (2, 3, *channels)).astype(dtype)
    decoded = decode_image(make_raw_image(pixels, encoding, padding, big_endian))
    assert decoded.dtype == pixels.dtype
    np.testing.assert_array_equal(decoded, pixels)


@pytest.mark.parametrize(("bits", "scale"), [(8, np.uint8(1)), (16, np.uint16(257))])
@pytest.mark.parametrize(
    "order", ["rgb", "bgr", "rgba", "bgra", "bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg"]
)
def test_one_colour_is_one_grey_in_every_channel_order(order, bits, scale):
    values = np.array([RED_GREEN_BLUE[letter] for letter in order.removeprefix("bayer_")], scale.dtype) * scale
    pixels = np.tile(values.reshape(2, 2), (4, 4)) if "bayer" in order else np.tile(values, (8, 8, 1))
    np.testing.assert_array_equal(
        decode_grey(make_raw_image(pixels, f"{order}{bits}", padding=1)), np.full((8, 8), EXPECTED_GREY)
    )


def test_yuv_gives_its_luma():
    luma = np.arange(24, dtype=np.uint8).reshape(4, 6)
    chroma = np.full_like(luma, 128)
    messages = [make_raw_image(np.dstack([chroma, luma]), name, 4) for name in ("yuv422", "uyvy")]
    messages += [make_raw_image(np.dstack([luma, chroma]), name, 4) for name in ("yuv422_yuy2", "yuyv")]
    messages += [make_raw_image(np.vstack([luma, chroma[:2]]), name, 2, height=4) for name in ("nv12", "nv21")]
    for message in messages:
        np.testing.assert_array_equal(decode_grey(message), luma)


@pytest.mark.parametrize("white", [255, 1023, 4095, 65535])
def test_fewer_bits_in_a_sixteen_bit_image_are_not_black(white):
    assert decode_grey(make_raw_image(np.array([[0, white // 5, white]], np.uint16), "mono16")).tolist() == [
        [0, 51, 255]
    ]


@pytest.mark.parametrize("message_format", ["rgb8; png compressed bgr8", "png", ""])
def test_compressed_colour_is_bgr_for_any_original_encoding(message_format):
    pixels = np.tile(np.array([RED_GREEN_BLUE[letter] for letter in "bgr"], np.uint8), (4, 4, 1))
    assert (decode_grey(make_compressed_image(message_format, encode_png(pixels))) == EXPECTED_GREY).all()


def test_a_compressed_bayer_mosaic_is_still_a_mosaic():
    mosaic = np.tile(np.array([[200, 100], [100, 50]], np.uint8), (4, 4))
    assert (
        decode_grey(make_compressed_image("bayer_rggb8; png compressed ", encode_png(mosaic))) == EXPECTED_GREY
    ).all()


@pytest.mark.parametrize(
    ("message_format", "prefix"),
    [
        ("16UC1; png compressed ", b""),
        ("16UC1; compressedDepth", b"\xff" * 12),
        ("16UC1; compressedDepth png", bytes(12)),
    ],
)
def test_compressed_depth_keeps_its_sixteen_bits(message_format, prefix):
    depth = decode_depth(make_compressed_image(message_format, prefix + encode_png(np.array([[2500, 0]], np.uint16))))
    np.testing.assert_array_equal(depth, np.array([[2.5, np.nan]], np.float32))


def test_compressed_float_depth_is_inverse_depth():
    payload = struct.pack("<iff", 0, 10100.0, -1009.0) + encode_png(np.array([[4041, 0]], np.uint16))
    np.testing.assert_allclose(
        decode_depth(make_compressed_image("32FC1; compressedDepth png", payload)), [[2.0, np.nan]]
    )


def test_float_depth_without_a_return_is_nan():
    depth = decode_depth(make_raw_image(np.array([[1.5, 0, np.inf, -np.inf, np.nan]], np.float32), "32FC1"))
    np.testing.assert_array_equal(depth, [[1.5, *[np.nan] * 4]])


def test_rvl_follows_the_published_bit_order():
    # 1 zero, 2 values; +5 is 10 = octal 12 -> a 1; -2 is 3
    payload = struct.pack("<12xIII", 3, 1, 0x12A13000)
    assert decode_image(make_compressed_image("16UC1; compressedDepth rvl", payload)).tolist() == [[0, 5, 3]]


@given(arrays(np.uint16, (5, 7), elements=st.just(0) | st.integers(0, 65535)))
def test_rvl_round_trip(depth):
    np.testing.assert_array_equal(
        decode_image(make_compressed_image("16UC1; compressedDepth rvl", encode_rvl(depth))), depth
    )


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, zstd.compress])
def test_zstd_transport_equals_the_raw_image(compress):
    pixels = np.random.default_rng(0).integers(0, 255, (4, 6, 3), np.uint8)
    message = make_compressed_image(
        "zstd", struct.pack("<IIBII4s", 4, 6, 0, 18, 4, b"rgb8") + compress(pixels.tobytes())
    )
    np.testing.assert_array_equal(decode_grey(message), decode_grey(make_raw_image(pixels, "rgb8")))


def test_bayer_image_that_the_transport_converted_is_not_demosaiced_again():
    message = make_compressed_image("bayer_rggb8; jpeg compressed mono8", encode_png(NOISE))
    np.testing.assert_array_equal(decode_grey(message), NOISE)


NOISE = np.random.default_rng(0).integers(1, 255, (40, 40), np.uint8)
INVALID_MESSAGES = {
    "unknown": make_raw_image(NOISE, "h264"),
    "does not fit": make_raw_image(NOISE, "rgb8"),
    "1600 bytes": make_raw_image(NOISE, "mono8", height=41),
    "images may have": make_raw_image(NOISE, "mono8", height=10**9),
    "float32": make_raw_image(NOISE.astype("f4"), "32FC1"),
    "no nv12 image": make_raw_image(NOISE[:6, :5], "nv12", height=4),
    "not an image": make_compressed_image("jpeg", bytes(100)),
    "H.264": make_compressed_image("h264", bytes(100)),
    "zstd image is damaged": make_compressed_image("zstd", struct.pack("<IIBII5s9x", 2, 2, 0, 2, 5, b"mono8")),
    "100000x100000": make_compressed_image("zstd", struct.pack("<IIBII5s", 10**5, 10**5, 0, 10**5, 5, b"mono8")),
    "damaged or truncated": make_compressed_image("png", encode_png(NOISE)[:-500]),
    "compressedDepth image is truncated": make_compressed_image("16UC1; compressedDepth", bytes(5)),
    "RVL depth image is damaged": make_compressed_image("16UC1; compressedDepth rvl", encode_rvl(NOISE)[:-40]),
    "RVL depth image is dam": make_compressed_image(
        "16UC1; compressedDepth rvl", struct.pack("<12xIII", 2, 1, 0x07111111)
    ),
}


@pytest.mark.parametrize("cause", INVALID_MESSAGES)
def test_invalid_images_are_refused_with_the_cause(cause):
    with pytest.raises(GazeError, match=cause):
        decode_grey(INVALID_MESSAGES[cause])


def test_decoding_works_where_cv_bridge_cannot_be_imported():
    script = "import sys; sys.modules.update(cv_bridge=None, rclpy=None); import gaze_common.messages.images"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("encoding", "dtype", "channels"),
    [
        *((name, "u1", ()) for name in ("mono8", "bayer_rggb8", "bayer_bggr8", "bayer_gbrg8", "bayer_grbg8")),
        *((name, "u1", (len(name) - 1,)) for name in ("rgb8", "bgr8", "rgba8", "bgra8")),
        *((name, "u2", (len(name) - 2,)) for name in ("rgb16", "bgra16")),
        ("mono16", "u2", ()),
        ("yuv422", "u1", (2,)),
    ],
)
def test_results_are_cv_bridges(encoding, dtype, channels):
    if int(np.__version__.split(".")[0]) > 1:
        pytest.skip("cv_bridge needs a ROS installation and numpy 1")
    bridge = pytest.importorskip("cv_bridge", reason="cv_bridge comes only with a ROS installation").CvBridge()
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (12, 16, *channels)).astype(dtype)
    message = make_raw_image(pixels, encoding)
    np.testing.assert_array_equal(decode_image(message), bridge.imgmsg_to_cv2(message))
    np.testing.assert_array_equal(decode_grey(message), bridge.imgmsg_to_cv2(message, "mono8"))
    message = make_compressed_image("png", encode_png(pixels[..., 0] if channels == (2,) else pixels))
    np.testing.assert_array_equal(decode_image(message), bridge.compressed_imgmsg_to_cv2(message))
