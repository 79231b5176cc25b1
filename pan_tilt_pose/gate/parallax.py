"""A moved base, judged over many frames: its parallax shows in some views only, but biases the angles in all."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.pose import Estimate, Rejection, subtract_poses

WINDOW_LENGTH = 45  # frames
BIAS_QUANTILE = 0.85  # of the window's `parallax_sigma`, which applies to every frame
MIN_AGREEING_COUNT = 10  # frames of the window that show one translation, for the base to count as moved
MIN_AGREEMENT_COSINE = 0.8
SAME_VIEW_DISTANCE = 0.1  # radians


class _Evidence(NamedTuple):
    angles: Array
    sigma: float
    translations: Array | None


def admit_parallax(estimate: Estimate) -> Estimate:
    """Accepts a frame that was rejected only for its parallax. Its covariance already includes that."""
    if estimate.rejection is Rejection.MOVED_BASE and estimate.parallax_sigma:
        return replace(estimate, accepted=True, reason="")
    return estimate


class ParallaxMonitor:
    """Once the base counts as moved, only a view that showed the parallax can show that it is gone."""

    def __init__(self) -> None:
        self._window: deque[_Evidence] = deque(maxlen=WINDOW_LENGTH)
        self._region = ""
        self._sigma = 0.0
        self.translation: Array | None = None  # as `Fused.base_translation`

    @property
    def description(self) -> str:
        """Empty unless the base counts as moved."""
        if self.translation is None:
            return ""
        return Rejection.MOVED_BASE.format_reason(
            "by about ({:+.1%}, {:+.1%}, {:+.1%}) of the distance to the scene, ".format(*self.translation)
            + f"so the angles have a sigma of {math.degrees(self._sigma):.2f} degrees; put it back, or train again"
        )

    def screen_estimate(self, estimate: Estimate) -> Estimate:
        """Adds a frame's evidence, and widens its covariance by the bias that the latest frames show."""
        if estimate.accepted and estimate.region != self._region:
            self._window.clear()
            self._region, self._sigma, self.translation = estimate.region, 0.0, None
        if estimate.accepted:
            self._add_evidence(_Evidence(estimate.pose.angles, estimate.parallax_sigma, estimate.base_translations))
        if estimate.parallax_sigma >= self._sigma:
            return estimate
        covariance = estimate.covariance + (self._sigma**2 - estimate.parallax_sigma**2) * np.eye(2)
        return replace(estimate, covariance=covariance, parallax_sigma=self._sigma)

    def _add_evidence(self, evidence: _Evidence) -> None:
        if self.translation is not None and evidence.translations is None:
            views = np.array([each.angles for each in self._window if each.translations is not None])
            if np.linalg.norm(subtract_poses(views, evidence.angles), axis=1).min() > SAME_VIEW_DISTANCE:
                return
        self._window.append(evidence)
        if evidence.sigma or self._sigma or self.translation is not None:
            self._sigma = sorted(each.sigma for each in self._window)[int(BIAS_QUANTILE * len(self._window))]
            self.translation = self._estimate_translation()

    def _estimate_translation(self) -> Array | None:
        """Returns the median of the largest set of frames that agree on a direction, if that set is large enough."""
        min_count = MIN_AGREEING_COUNT if self.translation is None else MIN_AGREEING_COUNT // 2
        pairs = np.array([each.translations for each in self._window if each.translations is not None])
        if len(pairs) < min_count:
            return None
        directions = pairs / (np.linalg.norm(pairs, axis=2, keepdims=True) + 1e-12)
        cosines = np.einsum("ci,fai->cfa", directions[:, 0], directions)  # by candidate, frame and alternative
        cosines = cosines[cosines.max(axis=2).clip(MIN_AGREEMENT_COSINE).sum(axis=1).argmax()]
        frames = np.flatnonzero(cosines.max(axis=1) > MIN_AGREEMENT_COSINE)
        return np.median(pairs[frames, cosines[frames].argmax(axis=1)], axis=0) if len(frames) >= min_count else None
