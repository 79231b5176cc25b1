"""Steps the head through its views, and stores a frame whenever everything has settled. Radians and seconds."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from pan_tilt_pose.dataset.collection.directory import SweepDirectory
from pan_tilt_pose.dataset.collection.grid import compute_approach_point
from pan_tilt_pose.dataset.collection.settling import SettlingDetector, Thumbnail

MAX_RESUME_SHIFT = 1.0  # thumbnail pixels: 0.4 degrees at a field of view of 60


@dataclass
class _SweepTarget:
    angles: Array
    frame_count: int = 0  # remaining
    stored: Thumbnail | None = None  # an earlier run's frame at these angles


class Sweep:
    """Each target is sent once, so a head that someone halts stays halted."""

    def __init__(
        self, directory: SweepDirectory, send: Callable[[Array], None], frames_per_view: int, settle_time: float
    ) -> None:
        self.camera: Camera | None = None
        self.total_count = self.stored_count = 0  # frames, those of earlier runs included
        self._directory, self._send, self._frames_per_view, self._settle_time = (
            directory,
            send,
            frames_per_view,
            settle_time,
        )
        self._targets: deque[_SweepTarget] = deque()
        self._angles: Array | None = None
        self._shape: tuple[int, ...] = ()
        self._detector: SettlingDetector | None = None
        self._progress_time = 0.0

    @property
    def is_done(self) -> bool:
        return self.total_count > 0 and not self._targets

    def start_sweep(self, now: float, views: Array, limits: Array, grey: Array) -> None:
        """Plans the views that the directory lacks, and starts the first move. `grey` is the current frame."""
        stored = self._directory.start_sweep(views, grey.shape)
        counts = Counter(stored)
        missing = {
            index: self._frames_per_view - counts[index]
            for index in range(len(views))
            if counts[index] < self._frames_per_view
        }
        self._shape, self.stored_count, self.total_count = grey.shape, len(stored), len(stored) + sum(missing.values())
        visits = [(index, _SweepTarget(views[index], frame_count)) for index, frame_count in missing.items()]
        if stored and missing:  # first verify that the camera has not moved since
            reference = self._directory.read_frame(-1)
            visits.insert(0, (stored[-1], _SweepTarget(views[stored[-1]], stored=Thumbnail(reference))))
        previous = None
        for index, target in visits:
            if previous not in (index - 1, index):
                self._targets.append(_SweepTarget(compute_approach_point(views, index, limits)))
            self._targets.append(target)
            previous = index
        self._start_next_move(now, Thumbnail(grey))

    def add_angles(self, now: float, angles: Array) -> None:
        self._angles = angles
        if self._detector:
            self._detector.add_angles(now, angles)

    def add_frame(self, now: float, grey: Array) -> None:
        if self._detector is None:
            return
        if grey.shape != self._shape:
            raise GazeError("the camera's frame size changed during the sweep")
        view, target, angles = Thumbnail(grey), self._targets[0], self._detector.angles
        if not self._detector.add_frame(now, view):
            return
        if target.stored and target.stored.is_textured and view.measure_shift(target.stored) > MAX_RESUME_SHIFT:
            raise self._directory.make_mismatch_error("views that the camera no longer sees at the same angles")
        remaining_count, target.frame_count = target.frame_count, target.frame_count - 1
        if remaining_count <= 1:
            self._targets.popleft()
            self._start_next_move(now, view)  # the head travels while the frame is written
        if remaining_count:
            self._directory.add_frame(grey, angles, self.camera)
            self.stored_count += 1
            self._progress_time = now

    def check_progress(self, now: float, timeout: float) -> None:
        if self._detector and now - self._progress_time > timeout:
            pan, tilt = np.degrees(self._targets[0].angles[:2])
            raise GazeError(
                f"no view at pan {pan:.1f}, tilt {tilt:.1f} degrees within {timeout:g} s: {self._detector.wait_reason}"
            )

    def _start_next_move(self, now: float, view: Thumbnail) -> None:
        self._detector, self._progress_time = None, now
        if self._targets:
            self._detector = SettlingDetector(now, self._targets[0].angles, self._angles, view, self._settle_time)
            self._send(self._targets[0].angles)
