"""A standard deviation that outliers do not inflate."""

import numpy as np

from gaze_common.arrays import Array

OUTLIER_THRESHOLD = 4.0  # standard deviations
MIN_SIGMA = 1e-5  # radians


def estimate_weighted_sigma(residuals: Array, redundancies: Array) -> tuple[float, Array]:
    """Returns sigma and each residual's weight. A residual's redundancy is the fraction of sigma**2 that it retains."""
    magnitudes = np.abs(residuals) / np.sqrt(redundancies)
    order = np.argsort(magnitudes)
    median = magnitudes[order][np.searchsorted(np.cumsum(redundancies[order]), redundancies.sum() / 2)]
    threshold = OUTLIER_THRESHOLD * max(1.48 * median, MIN_SIGMA)
    weights = (threshold / np.maximum(magnitudes, threshold)) ** 4
    return max(float(np.sqrt(weights @ residuals**2 / (weights @ redundancies))), MIN_SIGMA), weights


def estimate_sigma(errors: Array) -> float:
    """Returns the standard deviation of `errors`, ignoring outliers and NaN."""
    finite = errors[np.isfinite(errors)]
    return estimate_weighted_sigma(finite, np.ones(len(finite)))[0]
