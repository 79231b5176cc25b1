"""Gaussian population coding: a coordinate as the activities of an array of units, and back."""

import math
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.rotations import wrap_angle

AXIS_NAMES = ("pan", "tilt", "x", "y")
AXIS_FIELD_COUNT = 5  # the length of `Axis.fields`


@dataclass(frozen=True)
class Axis:
    """Evenly spaced units along one coordinate, in radians or metres. Each unit represents its mean."""

    name: str
    first: float  # the first unit's mean
    step: float
    count: int
    width: float  # standard deviation of the Gaussian that codes a value
    wraps: bool = False  # the units span a full revolution

    @classmethod
    def from_interval(cls, name: str, low: float, high: float, step: float, width: float) -> "Axis":
        """Units `step` apart, centred on the interval and reaching at least to both its ends."""
        count = max(2, math.ceil((high - low) / step - 1e-9) + 1)
        return cls(name, float(low + high - (count - 1) * step) / 2, float(step), count, float(width))

    @classmethod
    def from_revolution(cls, name: str, step: float, width: float) -> "Axis":
        """Units about `step` apart around a full revolution, from -pi."""
        count = round(math.tau / step)
        return cls(name, -math.pi, math.tau / count, count, float(width), wraps=True)

    @property
    def means(self) -> Array:
        return self.first + self.step * np.arange(self.count)

    @property
    def fields(self) -> tuple[float, ...]:
        """The axis as numbers, for files and messages."""
        return self.first, self.step, self.count, self.width, float(self.wraps)

    def compute_offsets(self, values: Array | float) -> Array:
        """Returns (..., count) offsets from each value to every unit's mean, wrapped if the axis wraps."""
        offsets = self.means - np.asarray(values)[..., None]
        return wrap_angle(offsets) if self.wraps else offsets

    def encode_values(self, values: Array | float) -> Array:
        """Returns (..., count) target activities: Gaussian about each value, summing to 1."""
        exponents = -0.5 * (self.compute_offsets(values) / self.width) ** 2
        return compute_softmax(exponents)

    def compute_moments(self, activities: Array) -> tuple[float, float]:
        """Returns the mean and the variance of a distribution over the units."""
        peak = self.first + self.step * int(activities.argmax())
        offsets = self.compute_offsets(peak)
        shift = float(activities @ offsets)
        mean = peak + shift
        return wrap_angle(mean) if self.wraps else mean, float(activities @ (offsets - shift) ** 2)

    def find_modes(self, activities: Array, min_mass: float = 0.0) -> list[tuple[float, float]]:
        """Returns the mass within a width of each local maximum, and its position, by descending mass.

        It omits maxima that are too low to have `min_mass`, except the highest.
        """
        radius, values = max(1, round(self.width / self.step)), activities.tolist()
        padded = values[-radius:] + values + values[:radius] if self.wraps else [0.0] * radius + values + [0.0] * radius
        modes = []
        for unit in (activities > min_mass / (2 * radius + 1)).nonzero()[0].tolist() or [int(activities.argmax())]:
            window = padded[unit : unit + 2 * radius + 1]
            if values[unit] < max(window):
                continue
            # A Gaussian's logarithm is a parabola, so three units locate its peak exactly.
            left, top, right = [math.log(max(value, 1e-30)) for value in window[radius - 1 : radius + 2]]
            is_interior = self.wraps or 0 < unit < self.count - 1
            offset = is_interior * (right - left) / max(4 * top - 2 * left - 2 * right, 2e-9)
            position = self.first + self.step * (unit + offset)
            modes.append((sum(window), wrap_angle(position) if self.wraps else position))
        return sorted(modes, key=lambda mode: -mode[0])


@dataclass(frozen=True)
class Belief:
    """A distribution over each axis: pan, tilt, then x and y if the map has positions."""

    axes: tuple[Axis, ...]
    probabilities: tuple[Array, ...]

    def compute_moments(self) -> tuple[Array, Array]:
        """Returns each axis's mean and variance."""
        moments = np.array([axis.compute_moments(p) for axis, p in zip(self.axes, self.probabilities, strict=True)])
        return moments[:, 0], moments[:, 1]

    def find_modes(self, count: int, min_mass: float = 0.0) -> tuple[Array, Array]:
        """Returns up to `count` combinations of the axes' modes, by descending mass: (K, axes) and (K,) masses.

        All but the first have at least `min_mass`.
        """
        modes: list[tuple[float, tuple[float, ...]]] = [(1.0, ())]
        for axis, activities in zip(self.axes, self.probabilities, strict=True):
            peaks = axis.find_modes(activities, min_mass)[:count]
            modes = [(mass * weight, (*position, peak)) for mass, position in modes for weight, peak in peaks]
            first, *others = sorted(modes, key=lambda mode: -mode[0])[:count]
            modes = [first] + [mode for mode in others if mode[0] >= min_mass]
        return np.array([position for _, position in modes]), np.array([mass for mass, _ in modes])

    @property
    def entropy(self) -> float:
        """In nats, summed over the axes."""
        activities = np.concatenate(self.probabilities)
        return float(-activities @ np.log(np.maximum(activities, 1e-30)))

    def to_rows(self) -> Array:
        """Returns a float32 array with a row per axis: its `fields`, its probabilities, then zeros."""
        rows = np.zeros((len(self.axes), AXIS_FIELD_COUNT + max(axis.count for axis in self.axes)), np.float32)
        for row, axis, activities in zip(rows, self.axes, self.probabilities, strict=True):
            row[:AXIS_FIELD_COUNT], row[AXIS_FIELD_COUNT : AXIS_FIELD_COUNT + axis.count] = axis.fields, activities
        return rows

    @classmethod
    def from_rows(cls, rows: Array) -> "Belief":
        """Inverts `to_rows`."""
        try:
            axes = parse_axes(rows[:, :AXIS_FIELD_COUNT])
        except ValueError as error:
            raise GazeError(f"the image is not a belief: {error}") from error
        arrays = tuple(
            row[AXIS_FIELD_COUNT : AXIS_FIELD_COUNT + axis.count] for row, axis in zip(rows, axes, strict=True)
        )
        if not all(len(p) == a.count and p.min() >= 0 and p.sum() > 0.99 for a, p in zip(axes, arrays, strict=True)):
            raise GazeError("the image is not a belief: a row is not a probability distribution")
        return cls(axes, arrays)


def parse_axes(table: Array) -> tuple[Axis, ...]:
    """Returns axes from rows of `Axis.fields`. Raises ValueError if the rows describe none."""
    if table.shape not in ((2, AXIS_FIELD_COUNT), (4, AXIS_FIELD_COUNT)) or not np.isfinite(table).all():
        raise ValueError(f"expected 2 or 4 finite rows of {AXIS_FIELD_COUNT} axis fields, got shape {table.shape}")
    if table[:, 1:4].min() <= 0 or table[:, 2].min() < 2:
        raise ValueError(f"each axis needs a positive step and width, and 2 units: {table[:, 1:4].tolist()}")
    return tuple(
        Axis(name, first, step, int(count), width, bool(wraps))
        for name, (first, step, count, width, wraps) in zip(AXIS_NAMES, table.tolist(), strict=False)
    )


def compute_softmax(exponents: Array) -> Array:
    """Returns distributions along the last dimension."""
    weights = np.exp(exponents - exponents.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
