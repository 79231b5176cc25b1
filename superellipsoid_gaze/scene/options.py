"""The hints that `fit_scene` takes."""

from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from superellipsoid_gaze.shapes.vectors import validate_array

DEPTH_BIAS = 0.003  # of the range: 2.4 mm at 0.8 m, as for a structured-light sensor


@dataclass(frozen=True, eq=False)
class SceneOptions:
    up: Array | None = None  # (3,) against gravity
    workspace: Array | None = None  # (2, 3) the lowest and the highest corner of the box in which objects are modelled
    shell: str = "honest"
    depth_bias: float = DEPTH_BIAS  # standard deviation of the sensor's systematic error, over the range

    def __post_init__(self) -> None:
        if self.up is not None:
            up = validate_array(self.up, (3,), "up")
            if not up.any():
                raise GazeError("up must be a non-zero vector, not [0, 0, 0]")
            object.__setattr__(self, "up", up / np.linalg.norm(up))
        if self.workspace is not None:
            corners = validate_array(self.workspace, (2, 3), "workspace, the lowest and the highest corner,")
            if not (corners[0] < corners[1]).all():
                raise GazeError(f"workspace's first corner must be below its second on every axis: {corners.tolist()}")
            object.__setattr__(self, "workspace", corners)
        if not 0 <= self.depth_bias <= 0.1:
            raise GazeError(f"depth_bias is a fraction of the range, from 0 to 0.1, not {self.depth_bias}")

    def contains(self, point: Array) -> bool:
        """Returns whether `point` is in the workspace."""
        return self.workspace is None or bool(((self.workspace[0] <= point) & (point <= self.workspace[1])).all())

    def is_equal(self, other: "SceneOptions") -> bool:
        return all(np.array_equal(value, vars(other)[name]) for name, value in vars(self).items())
