"""The support plane."""

from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from superellipsoid_gaze.shapes.vectors import validate_array


@dataclass(frozen=True, eq=False)
class Plane:
    """The points x with normal . x = offset. The unit normal points up, out of the support."""

    normal: Array
    offset: float

    def __post_init__(self) -> None:
        normal = validate_array(self.normal, (3,), "a plane's normal")
        length = float(np.linalg.norm(normal))
        if not length or not np.isfinite(self.offset):
            raise GazeError(f"a plane needs a non-zero normal and a finite offset, not {normal} and {self.offset}")
        object.__setattr__(self, "normal", normal / length)
        object.__setattr__(self, "offset", float(self.offset) / length)

    def compute_heights(self, points: Array) -> Array:
        """Returns the signed distance of each point above the plane."""
        return np.asarray(points @ self.normal - self.offset)
