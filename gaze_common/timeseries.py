"""Interpolation over time of vectors, angles and rigid poses. Stamps are in seconds."""

import math

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import wrap_angle

MAX_REORDERING = 0.05  # seconds; a stamp that goes back further means that the clock stepped


class TimeSeries:
    """Vectors of `size` coordinates, sorted by stamp. The first `angle_count` are radians and may wrap around.

    `get_value` interpolates over at most `max_gap`, or further if no coordinate changed by more than `tolerance`.
    Elsewhere the nearest sample holds for `max_hold`. Beyond `capacity` samples, the older half is dropped.
    """

    def __init__(
        self,
        size: int,
        angle_count: int = 0,
        max_gap: float = math.inf,
        max_hold: float = 0.0,
        tolerance: float = 1e-8,
        capacity: int | None = None,
    ) -> None:
        self._angle_count, self._capacity = angle_count, capacity
        self._max_gap, self._max_hold, self._tolerance = max_gap, max_hold, tolerance
        row_count = capacity or 2
        self._stamps, self._values, self._count = np.empty(row_count), np.empty((row_count, size)), 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, stamp: float) -> bool:
        index = self.stamps.searchsorted(stamp)
        return bool(index < self._count and self._stamps[index] == stamp)

    @property
    def stamps(self) -> Array:
        """(N,) increasing."""
        return self._stamps[: self._count]

    @property
    def values(self) -> Array:
        """(N, size)."""
        return self._values[: self._count]

    def clear(self) -> None:
        self._count = 0

    def add_sample(self, stamp: float, value: Array) -> None:
        """Inserts a sample in any order. It replaces one with the same stamp."""
        if self._count == self._capacity:
            self._count = half = self._count // 2
            self._stamps[:half], self._values[:half] = self._stamps[-half:], self._values[-half:]
        elif self._count == len(self._stamps):
            self._stamps, self._values = np.tile(self._stamps, 2), np.tile(self._values, (2, 1))
        index = end = self._count
        if end and stamp <= self._stamps[end - 1]:
            index = int(self.stamps.searchsorted(stamp))
            if self._stamps[index] == stamp:
                end -= 1
            else:
                for array in (self._stamps, self._values):
                    array[index + 1 : end + 1] = array[index:end]
        self._stamps[index], self._values[index], self._count = stamp, value.ravel(), end + 1

    def find_intervals(self, stamps: Array) -> tuple[Array, Array]:
        """The indices of the samples before and after each stamp; the first or last interval for one outside."""
        after = np.minimum(np.maximum(self.stamps.searchsorted(stamps), 1), self._count - 1)
        return np.maximum(after - 1, 0), after

    def subtract_values(self, values: Array, others: Array) -> Array:
        """`values - others`, with angles wrapped to [-pi, pi)."""
        difference = values - others
        if np.abs(difference).max() >= math.pi:
            difference[..., : self._angle_count] = wrap_angle(difference[..., : self._angle_count])
        return np.asarray(difference)

    def interpolate_values(self, stamps: Array) -> Array:
        """(K, size) at K stamps, over any gap. The first and last sample hold outside. The series must not be empty."""
        return self._interpolate_intervals(stamps, *self.find_intervals(stamps))

    def get_value(self, stamp: float) -> Array | None:
        """The value at `stamp`, or None if no samples are close enough to determine it."""
        if not self._count:
            return None
        stamps = np.array([stamp])
        (before,), (after,) = self.find_intervals(stamps)
        start, end = self._stamps[before], self._stamps[after]
        change = np.abs(self.subtract_values(self._values[after], self._values[before])).max()
        if start < stamp < end and (end - start <= self._max_gap or change <= self._tolerance):
            return np.asarray(self.interpolate_values(stamps)[0])
        nearest = before if stamp - start < end - stamp else after
        return self._values[nearest].copy() if abs(self._stamps[nearest] - stamp) <= self._max_hold else None

    def _interpolate_intervals(self, stamps: Array, before: Array, after: Array) -> Array:
        start = self._stamps[before]
        fractions = np.minimum(np.maximum((stamps - start) / np.maximum(self._stamps[after] - start, 1e-12), 0), 1)
        return self._blend_values(self._values.take(before, 0), self._values.take(after, 0), fractions)

    def _blend_values(self, first: Array, second: Array, fractions: Array) -> Array:
        """Angles stay within half a turn of the nearer sample."""
        fractions = fractions[:, None]
        is_later = fractions > 0.5
        return np.asarray(
            np.where(is_later, second, first) + (fractions - is_later) * self.subtract_values(second, first)
        )


class PoseSeries(TimeSeries):
    """4x4 rigid transforms: positions are interpolated linearly and rotations by slerp."""

    def __init__(self, max_gap: float = 1.0, max_hold: float = 0.05, capacity: int | None = None) -> None:
        super().__init__(16, max_gap=max_gap, max_hold=max_hold, capacity=capacity)

    def get_value(self, stamp: float) -> Array | None:
        value = super().get_value(stamp)
        return None if value is None else value.reshape(4, 4)

    def _blend_values(self, first: Array, second: Array, fractions: Array) -> Array:
        from scipy.spatial.transform import Rotation, Slerp  # on demand: the gate node never loads SciPy

        poses = super()._blend_values(first, second, fractions).reshape(-1, 4, 4)
        for pose, ends, fraction in zip(poses, np.stack([first, second], axis=1), fractions, strict=True):
            pose[:3, :3] = Slerp([0, 1], Rotation.from_matrix(ends.reshape(2, 4, 4)[:, :3, :3]))(fraction).as_matrix()
        return poses.reshape(-1, 16)
