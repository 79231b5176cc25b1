"""Bounds on input. Declared sizes are checked before memory is allocated."""

from gaze_common.errors import GazeError

MAX_FRAME_PIXELS = 70_000_000
MAX_PANORAMA_PIXELS = 140_000_000  # 16K
MAX_POINTS = 20_000_000  # also the pixels of a depth image
MAX_GEOMETRY_BYTES = 500_000_000  # a cloud or a mesh
MAX_CHUNK_BYTES = 500_000_000  # a message or an MCAP chunk, decompressed
MAX_LABELS_BYTES = 20_000_000
MAX_METADATA_BYTES = 5_000_000
MAX_CALIBRATION_BYTES = 100_000
MAX_SCENE_RANGE = 20.0  # metres to a scan's nearest point; a larger range suggests centimetres or millimetres
MAX_BACKWARD_TIME_STEP = 1.0  # seconds; a larger backward step in stamps means a looped bag or a clock reset


def check_pixels(width: int, height: int, max_pixels: int = MAX_FRAME_PIXELS) -> None:
    if not 0 < width * height <= max_pixels:
        raise GazeError(f"the image is {width}x{height}; images may have 1 to {max_pixels:,} pixels")


def check_points(count: int) -> None:
    if count > MAX_POINTS:
        raise GazeError(f"{count:,} points are more than the limit of {MAX_POINTS:,}; downsample first")


def check_bytes(size: int, max_bytes: int, subject: str) -> None:
    if size > max_bytes:
        raise GazeError(f"{subject} takes {size / 1e6:,.1f} MB, more than the limit of {max_bytes / 1e6:g} MB")


def check_chunk_size(size: int) -> None:
    check_bytes(size, MAX_CHUNK_BYTES, "a message or chunk")
