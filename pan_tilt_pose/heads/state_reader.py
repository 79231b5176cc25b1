"""Converts a head's replies to both angles at one instant."""

import statistics
from collections import deque

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.heads.head import HeadProtocol
from pan_tilt_pose.heads.mapping import JointMapping

SPEED_MARGIN = 1.5
UNCERTAINTY_MARGIN = 0.004  # seconds


class JointStateReader:
    """Holds the state of one connection."""

    def __init__(self, head: HeadProtocol, mapping: JointMapping) -> None:
        self._head, self._mapping = head, mapping
        self._previous: tuple[Array, Array] | None = None  # each axis's stamp and angle
        self._is_moving: Array = np.zeros(2, bool)
        self._uncertainties: deque[float] = deque(maxlen=15)

    def read(self) -> tuple[float, Array] | None:
        """Returns a stamp, and pan and tilt at that time; None if there is no reliable reading."""
        reading = self._poll()
        if reading and not self._head.has_checksum and self._is_discontinuous(*reading[:2]):
            reading = self._poll()  # a corrupted digit does not repeat
        if reading is None:
            return None
        stamps, angles, uncertainty = reading
        previous_stamps, previous_angles = self._previous or (stamps, angles)
        self._is_moving = angles != previous_angles

        # An unusually slow reply from a moving head cannot be stamped accurately.
        self._uncertainties.append(uncertainty)
        if self._is_moving.any() and uncertainty > 2 * statistics.median(self._uncertainties) + UNCERTAINTY_MARGIN:
            return None
        self._previous = stamps, angles

        # The axes were queried in sequence: interpolate the later one at the earlier one's stamp.
        fraction = (stamps - stamps.min()) / np.maximum(stamps - previous_stamps, 1e-9)
        return float(stamps.min()), angles - np.minimum(fraction, 1.0) * (angles - previous_angles)

    def _poll(self) -> tuple[Array, Array, float] | None:
        if (samples := self._head.read()) is None:
            return None
        angles = self._mapping.convert_to_angles(np.array([sample.count for sample in samples]))
        return (
            np.array([sample.stamp for sample in samples]),
            angles,
            max(sample.stamp_uncertainty for sample in samples),
        )

    def _is_discontinuous(self, stamps: Array, angles: Array) -> bool:
        """Whether an axis has started to move, or exceeded its maximum speed."""
        if self._previous is None:
            return True
        previous_stamps, previous_angles = self._previous
        max_change = self._is_moving * SPEED_MARGIN * self._mapping.max_speed * abs(stamps - previous_stamps)
        return bool((abs(angles - previous_angles) > max_change).any())
