"""The dimensions and limits of a parallel-jaw gripper."""

import math
from dataclasses import dataclass, fields

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError

_LENGTH_RANGE = (1e-4, 2.0)  # metres; a length in millimetres is out of range
_RANGES = {"tip_offset": (0, 2), "approach": (0, 2), "friction": (0.01, 5), "force": (0.01, 1e5)}


@dataclass(frozen=True)
class Gripper:
    """It approaches along its z axis, fully open, and closes along y. Its origin lies between the fingers. Metres."""

    opening: float = 0.08  # between the open fingers
    finger_width: float = 0.02  # along x
    finger_thickness: float = 0.01  # along y
    finger_length: float = 0.05  # along z, from the palm to the tips
    tip_offset: float = 0.01  # z of the tips
    palm_width: float = 0.06  # along x
    palm_length: float = 0.12  # along y
    palm_depth: float = 0.04  # along z
    approach: float = 0.10  # length of the straight motion that ends at the grasp
    friction: float = 0.5  # Coulomb coefficient between a finger and an object
    force: float = 70.0  # newtons, of each finger
    position_sigma: float = 0.001  # standard deviation of the arm's positioning error

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value, (low, high) = getattr(self, name), _RANGES.get(name, _LENGTH_RANGE)
            if not low <= value <= high:
                raise GazeError(f"a gripper's {name} must lie between {low:g} and {high:g} in SI units, not {value}")
        if self.tip_offset > self.finger_length:
            raise GazeError(f"a gripper's tip_offset, {self.tip_offset}, exceeds finger_length, {self.finger_length}")

    @classmethod
    def from_values(cls, values: dict[str, float]) -> "Gripper":
        """Like the constructor, but an unknown name is a GazeError."""
        names = [field.name for field in fields(cls)]
        if unknown := values.keys() - names:
            raise GazeError(f"a gripper has no parameter {min(unknown)!r}; it has {', '.join(names)}")
        return cls(**values)

    @property
    def cone_angle(self) -> float:
        """The half angle of the friction cone."""
        return math.atan(self.friction)

    def compute_boxes(self, sweep: float = 0.0) -> Array:
        """Returns (3, 2, 3): the centre and half extents of the +y finger, the -y finger and the palm.

        The fingers are open, and each box is extended backwards by `sweep`.
        """
        y = (self.opening + self.finger_thickness) / 2
        finger_z = self.tip_offset - (self.finger_length + sweep) / 2
        palm_z = self.tip_offset - self.finger_length - (self.palm_depth + sweep) / 2
        finger = np.array([self.finger_width, self.finger_thickness, self.finger_length + sweep]) / 2
        palm = np.array([self.palm_width, self.palm_length, self.palm_depth + sweep]) / 2
        return np.array([((0, y, finger_z), finger), ((0, -y, finger_z), finger), ((0, 0, palm_z), palm)])
