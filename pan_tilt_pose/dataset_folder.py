"""A data set as a directory: images, poses.csv and, optionally, camera.yaml."""

import itertools
import math
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.atomic import atomic_write
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.calibration import write_calibration
from gaze_common.formats.images import write_png
from pan_tilt_pose.dataset.labels import CAMERA_FILE, LABELS_FILE, read_labels


class DatasetWriter:
    """Adds views to a new or existing directory. After an interruption every listed image is complete."""

    def __init__(self, folder: str | Path, with_positions: bool = False, with_zoom: bool = False) -> None:
        self.directory = Path(folder)
        self.angles: list[Array] = []  # pan and tilt in radians of the views in the directory, earlier ones included
        self.zooms: list[float] = []  # likewise, if the directory has that column
        header = b"file,pan_deg,tilt_deg" + b",x_m,y_m" * with_positions + b",zoom" * with_zoom
        self._lines = [header]
        labels = self.directory / LABELS_FILE
        if labels.exists():
            table = read_labels(labels)
            self.angles, self.zooms = list(table.angles), [] if table.zooms is None else table.zooms.tolist()
            self._lines = labels.read_bytes().splitlines()
            if self._lines[0] != header:
                raise GazeError(f"{labels}: can only add to a table whose first line is {header.decode()}")

    def add(self, image: Array, angles: Array, position: Array | None = None, zoom: float | None = None) -> None:
        """Stores a grey or BGR image with its pan and tilt in radians, x and y in metres, and zoom setting."""
        values = [
            *map(math.degrees, angles),
            *(() if position is None else position),
            *(() if zoom is None else [zoom]),
        ]
        if len(values) != self._lines[0].count(b",") or not np.isfinite(values).all():
            raise GazeError(f"the labels {values} do not match the columns {self._lines[0].decode()}")
        names = (f"{index:05}.png" for index in itertools.count(len(self.angles)))
        name = next(name for name in names if not (self.directory / name).exists())
        write_png(self.directory / name, image)
        lines = [*self._lines, ",".join([name, *(f"{value:.5f}" for value in values)]).encode()]
        with atomic_write(self.directory / LABELS_FILE) as stream:
            stream.write(b"\n".join(lines) + b"\n")
        self._lines = lines
        self.angles.append(np.array(angles, float))
        self.zooms += [] if zoom is None else [zoom]

    def set_camera(self, camera: Camera) -> None:
        write_calibration(self.directory / CAMERA_FILE, camera)
