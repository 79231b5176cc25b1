"""The output directory of a sweep. It accepts only frames that are consistent with the stored ones."""

import fcntl
import json
import os
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.atomic import atomic_write
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.calibration import read_calibration
from gaze_common.formats.images import read_grey
from gaze_common.formats.reading import report_read_errors
from gaze_common.outputs import FileType
from pan_tilt_pose.dataset.labels import CAMERA_FILE, LABELS_FILE, SWEEP_FILE, read_labels
from pan_tilt_pose.dataset_folder import DatasetWriter

VERSION = 1
ZOOM_JITTER = 0.002


class SweepDirectory:
    def __init__(self, path: Path, with_zoom: bool = False) -> None:
        """Creates the directory, and locks it against other collectors until `close`."""
        self.path = path
        with report_read_errors(path, "directory"):
            path.mkdir(parents=True, exist_ok=True)
            self._lock_descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self.close()
            raise GazeError(f"another collector is writing to {path}") from error
        self._writer = DatasetWriter(path, with_zoom=with_zoom)
        self._lowest_zoom = 0.0  # only frames at this setting have the calibration that is stored
        self._camera: Camera | None = None

    def close(self) -> None:
        os.close(self._lock_descriptor)

    def start_sweep(self, views: Array, frame_shape: tuple[int, ...]) -> list[int]:
        """Records the sweep, or checks that it is the one started earlier. Returns the view of each stored frame."""
        pans, tilts = (np.unique(np.degrees(axis).round(3)).tolist() for axis in views.T[:2])
        sweep = {"version": VERSION, "pan_deg": pans, "tilt_deg": tilts, "frame_size": list(frame_shape[::-1])}
        stored_views = np.reshape(self._writer.angles, (-1, 2))
        if views.shape[1] > 2:
            sweep["zoom"], self._lowest_zoom = np.unique(views[:, 2]).tolist(), views[0, 2]
            zooms = read_labels(self.path / LABELS_FILE).zooms if len(stored_views) else np.empty(0)
            stored_views = np.column_stack([stored_views, np.asarray(zooms)])
        file = self.path / SWEEP_FILE
        if not self._writer.angles:
            with atomic_write(file, FileType.SWEEP) as stream:
                stream.write(json.dumps(sweep).encode())
        elif not file.exists():
            raise self.make_mismatch_error("a data set without sweep.json")
        with report_read_errors(file, "sweep"):
            stored_sweep = json.loads(file.read_bytes())
            changed = [key for key, value in sweep.items() if stored_sweep.get(key) != value]
        if changed:
            raise self.make_mismatch_error(f"a sweep with another {' and '.join(changed)} (see {SWEEP_FILE})")
        return [int(abs(views - view).max(axis=1).argmin()) for view in stored_views]

    def read_frame(self, index: int) -> Array:
        return read_grey(self.path / read_labels(self.path / LABELS_FILE).files[index])

    def add_frame(self, grey: Array, angles: Array, camera: Camera | None) -> None:
        """`angles` ends with the zoom in a zoom sweep."""
        zoom = angles[2] if len(angles) > 2 else None
        if camera and camera != self._camera and (zoom is None or abs(zoom - self._lowest_zoom) < ZOOM_JITTER):
            self._store_calibration(camera.match_image_size(grey.shape[1], grey.shape[0]))
            self._camera = camera
        self._writer.add(grey, angles[:2], zoom=zoom)

    def make_mismatch_error(self, content: str) -> GazeError:
        return GazeError(f"{self.path} holds {content}: collect into another directory")

    def _store_calibration(self, camera: Camera) -> None:
        file = self.path / CAMERA_FILE
        if not file.exists():
            self._writer.set_camera(camera)
            return
        stored = read_calibration(file).match_image_size(camera.width, camera.height)
        points = np.array([(0.0, 0.0, 1.0), (0.3, 0.2, 1.0)])
        if not np.allclose(stored.project_points(points), camera.project_points(points), atol=0.01):
            raise self.make_mismatch_error(f"another calibration than the camera's (see {CAMERA_FILE})")
