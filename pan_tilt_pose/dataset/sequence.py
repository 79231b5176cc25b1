"""Frames with no labels: a video, a directory of photographs, or the images of a bag."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.formats.images import IMAGE_SUFFIXES, read_grey, read_image_size
from gaze_common.formats.videos import estimate_frame_count, read_video
from gaze_common.progress import show_progress


class NamedFrame(NamedTuple):
    name: str  # for messages
    image: Array  # grey uint8
    stamp: float | None = None  # seconds, in a video


@dataclass(frozen=True)
class FrameSequence:
    frames: Callable[[], Iterator[NamedFrame]]  # a fresh pass over one or more frames, all of one size
    count: int | None = None  # for the progress bar; a video's may be approximate
    camera: Camera | None = None
    skipped_names: tuple[str, ...] = ()  # of photographs of another size

    def images(self) -> Iterator[Array]:
        """As `Dataset.images`."""
        return (frame.image for frame in self.frames())

    def read_frames(self, label: str) -> Iterator[NamedFrame]:
        """Returns a fresh pass with a progress bar."""
        return iter(show_progress(self.frames(), label, self.count))


def load_video(path: str | Path) -> FrameSequence:
    def read_frames() -> Iterator[NamedFrame]:
        return (NamedFrame(f"frame {index}", image, stamp) for index, (stamp, image) in enumerate(read_video(path)))

    return FrameSequence(read_frames, estimate_frame_count(path))


def load_photographs(directory: Path) -> FrameSequence | None:
    """Returns the images of the commonest size in the natural order of their names, or None if there are none."""
    files = (file for file in directory.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES and file.is_file())
    sizes = {file: read_image_size(file) for file in natsorted(files) if not file.name.startswith(".")}
    if not sizes:
        return None
    ((common_size, count),) = Counter(sizes.values()).most_common(1)

    def read_frames() -> Iterator[NamedFrame]:
        return (NamedFrame(file.name, read_grey(file)) for file, size in sizes.items() if size == common_size)

    return FrameSequence(read_frames, count, None, tuple(file.name for file in sizes if sizes[file] != common_size))
