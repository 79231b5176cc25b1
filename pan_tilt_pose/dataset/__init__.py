"""Views to learn a map from, read one at a time."""

import itertools
import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.bags.reader import Bag, is_bag
from gaze_common.bags.topics import read_camera
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.calibration import read_calibration
from gaze_common.formats.images import read_grey
from gaze_common.formats.reading import report_read_errors
from gaze_common.formats.videos import is_video
from pan_tilt_pose.dataset.labels import CAMERA_FILE, LABELS_FILE, SWEEP_FILE, read_labels
from pan_tilt_pose.dataset.sequence import FrameSequence, NamedFrame, load_photographs, load_video
from pan_tilt_pose.recording import Recording, Sources

NARROW_FOV = math.radians(10)  # through such a lens, a survey of a few degrees is plausible


@dataclass(frozen=True)
class Dataset:
    """Views in the order they were taken."""

    names: tuple[str, ...]  # for messages: a file name, or a stamp
    angles: Array  # (N, 2) pan and tilt labels, radians
    images: Callable[[], Iterator[Array]]  # a fresh pass over the N frames: grey uint8, all of one size
    camera: Camera | None = None
    positions: Array | None = None  # (N, 2) x and y labels, metres
    zooms: Array | None = None  # (N,) the head's zoom settings, in its own unit

    def select_views(self, indices: Array) -> "Dataset":
        """Returns the views at `indices`, in their original order."""
        is_kept = np.isin(np.arange(len(self.names)), indices)
        return Dataset(
            tuple(itertools.compress(self.names, is_kept)),
            self.angles[is_kept],
            lambda: itertools.compress(self.images(), is_kept),
            self.camera,
            None if self.positions is None else self.positions[is_kept],
            None if self.zooms is None else self.zooms[is_kept],
        )


def load_dataset(path: str | Path, sources: Sources | None = None) -> Dataset | FrameSequence:
    """Returns the views of a directory, of a table like poses.csv, of a video or of a bag.

    A video, a directory without poses.csv and a bag without joint states have no labels, and give a `FrameSequence`.
    """
    path = Path(path)
    if is_recording(path):
        return _load_bag(path, sources or Sources())
    if not path.exists():
        raise GazeError(f"{path}: no such directory, video or bag")
    if sources not in (None, Sources()):
        raise GazeError(f"{path}: topics and joints can be chosen only in a bag")
    if is_video(path):
        return load_video(path)
    if not path.is_dir():
        return _load_directory(path)
    if os.path.lexists(path / LABELS_FILE):
        return _load_directory(path / LABELS_FILE)
    if (photographs := load_photographs(path)) is None:
        raise GazeError(f"{path}: the directory has neither {LABELS_FILE} nor any image")
    return replace(photographs, camera=_find_camera(path, next(photographs.frames()).name))


def read_matching_camera(calibration: Path, image: Array) -> Camera:
    """Returns a calibration file's camera at the size of `image`."""
    camera = read_calibration(calibration)
    with report_read_errors(calibration, "calibration"):
        return camera.match_image_size(*image.shape[::-1])


def is_recording(path: Path) -> bool:
    """Whether a data set is a bag, rather than labelled images."""
    return is_bag(path) and not (path / LABELS_FILE).exists()


def _load_bag(path: Path, sources: Sources) -> Dataset | FrameSequence:
    """Returns one view from each stationary interval of the head or, without joint states, every frame."""
    bag = Bag(path)

    def decode_frames() -> Iterator[NamedFrame]:
        return (NamedFrame(f"frame {index}", image) for index, image in recording.decode_frames(bag, views))

    def read_frames() -> Iterator[NamedFrame]:
        return _require_same_size(decode_frames(), f"{path}: ")

    weakref.finalize(decode_frames, bag.close)  # open for every pass, since opening a compressed bag unpacks it
    recording = Recording.from_bag(bag, sources)
    is_unlabelled = recording.joints is None and not (sources.pan_joint or sources.tilt_joint)
    views = None if is_unlabelled else recording.find_still_views(bag)
    height, width = next(read_frames()).image.shape
    camera = read_camera(bag, recording.image_topic, width, height)
    sequence = FrameSequence(read_frames, bag.topics[recording.image_topic].count, camera)
    if views is None:
        return sequence
    names, labels = tuple(f"frame {index}" for index in views), np.array(list(views.values()))
    return Dataset(names, labels[:, :2], sequence.images, camera, zooms=labels[:, 2] if labels.shape[1] > 2 else None)


def _find_camera(directory: Path, file: str) -> Camera | None:
    """Returns the directory's calibration, if it has one, at the size of the image `file`."""
    calibration = directory / CAMERA_FILE
    return read_matching_camera(calibration, read_grey(directory / file)) if calibration.exists() else None


def _load_directory(table: Path) -> Dataset:
    labels, directory = read_labels(table), table.parent
    if not labels.files:
        raise GazeError(f"{table}: the table lists no images")
    camera = _find_camera(directory, labels.files[0])
    may_be_small = (directory / SWEEP_FILE).exists() or (camera and camera.fov[0] < NARROW_FOV)
    if labels.look_like_radians and not may_be_small:
        raise GazeError(
            f"{table}: the angles are so small that they look like radians. "
            "If they are, name the columns pan_rad and tilt_rad; if not, write one with a degree sign, as in 1.5°"
        )

    def read_images() -> Iterator[Array]:
        frames = (NamedFrame(str(directory / file), read_grey(directory / file)) for file in labels.files)
        return (frame.image for frame in _require_same_size(frames))

    return Dataset(labels.files, labels.angles, read_images, camera, labels.positions, labels.zooms)


def _require_same_size(frames: Iterable[NamedFrame], prefix: str = "") -> Iterator[NamedFrame]:
    first_size = None
    for frame in frames:
        size = "{1}x{0}".format(*frame.image.shape)
        first_size = first_size or size
        if size != first_size:
            raise GazeError(f"{prefix}{frame.name}: the image is {size}, but the first of the data set is {first_size}")
        yield frame
