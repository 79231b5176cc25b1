"""Video files, decoded one frame at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.images import convert_to_grey
from gaze_common.formats.reading import report_read_errors
from gaze_common.limits import check_pixels

VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".h264", ".h265", ".m2ts", ".m4v", ".mjpeg", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
)


def is_video(path: str | Path) -> bool:
    return Path(path).suffix.lower() in VIDEO_SUFFIXES and not Path(path).is_dir()


def estimate_frame_count(path: str | Path) -> int | None:
    """Returns the count that the container declares, if it does."""
    with _open_video(path) as capture:
        count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    return count if count > 0 else None


def read_video(path: str | Path) -> Iterator[tuple[float, Array]]:
    """Yields each frame's time in seconds and its 2D uint8 image, rotated by the file's metadata as players do."""
    with _open_video(path) as capture:
        is_read, frame = capture.read()
        if not is_read:
            raise GazeError(
                "no frame can be decoded: the file is damaged, or OpenCV lacks its codec; convert it to H.264"
            )
        while is_read:
            yield capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, convert_to_grey(frame)
            is_read, frame = capture.read(frame)


@contextmanager
def _open_video(path: str | Path) -> Iterator[cv2.VideoCapture]:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: the errors here name the cause
    with report_read_errors(path, "video"):
        file = Path(path).resolve()  # absolute, so that FFmpeg does not parse a name with a colon as a URL
        file.open("rb").close()
        log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        capture = cv2.VideoCapture(str(file), cv2.CAP_FFMPEG)
        cv2.utils.logging.setLogLevel(log_level)
        try:
            if not capture.isOpened():
                raise GazeError("not a video in a usual format, or its recording was cut off before it was closed")
            check_pixels(int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)))
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield capture
        finally:
            capture.release()
