"""Zoom as a third joint: the frames that the gate uses measure it, and the reported setting carries it between them."""

import math
from dataclasses import replace

import numpy as np

from gaze_common.camera import Camera
from pan_tilt_pose.gate.history import History
from pan_tilt_pose.pose import Estimate, Fused

SETTING_TOLERANCE = 1e-3  # a smaller change of the reported setting leaves the lens as it was


class ZoomTracker:
    def __init__(self, timeout: float) -> None:
        self._settings, self._timeout = History("zoom settings", 1, angle_count=0), timeout
        self._camera: Camera | None = None  # this and the next two are of the last frame that was used
        self._zoom: float | None = None
        self._reported: float | None = None

    def add_setting(self, stamp: float, setting: float) -> None:
        self._settings.append_sample(stamp, np.array([setting]))

    def add_lens(self, fused: Fused, stamp: float, estimate: Estimate | None, is_repeated: bool = False) -> Fused:
        """Returns `fused` with the zoom and the lens at `stamp`. A repeated frame says nothing once the zoom moves."""
        reported = None
        if self._settings and not self._settings.find_fault(stamp, self._timeout):
            reported = float(self._settings.interpolate_values(np.array([stamp]))[0, 0])
        motion = 0.0 if reported is None or self._reported is None else reported - self._reported
        has_moved = not math.isclose(motion, 0.0, abs_tol=SETTING_TOLERANCE)
        if estimate and fused.accepted and not (is_repeated and has_moved):
            self._camera, self._zoom, self._reported = estimate.camera, estimate.zoom, reported
            motion, has_moved = 0.0, False
        elif self._reported is None:
            self._reported = reported
        zoom = reported if self._zoom is None else self._zoom + motion
        return replace(fused, zoom=zoom, camera=None if has_moved else self._camera)
