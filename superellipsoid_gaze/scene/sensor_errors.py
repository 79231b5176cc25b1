"""The terms of a shell that a view adds: the sensor's bias, and the space beside a part that no ray reached.

The weights are calibrated on real frames of objects with known meshes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.scene.observation import Observation
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.model import Model

PROBE_COUNT = 96  # on a part's surface
PROBE_STEP, PROBE_STEP_COUNT = 0.0095, 6  # of the range, along a probe's normal
EXTRAPOLATION_WEIGHT = 0.3  # free space and the support bound the unseen side, which the points alone do not
ROUGHNESS_GAIN = 0.5  # variance for each unit of occluded depth, over the RMS discrepancy
FRAGMENT_GRADIENT = 0.7  # standard deviation for each unit of occluded depth, of a part that is no whole object
MAX_RESTING_GAP = 2.0  # tolerances between a part and the support that it stands on


def is_resting(shape: Superellipsoid, observation: Observation) -> bool:
    """Returns whether `shape` stands on the support of `observation`."""
    if (support := observation.support) is None:
        return False
    gap = support.compute_heights(shape.centre) - shape.compute_extent(-support.normal)[0]
    return bool(gap <= MAX_RESTING_GAP * observation.tolerance)


def add_sensor_errors(model: Model, observation: Observation, depth_bias: float, others: Sequence[Model]) -> Model:
    """`others` are the object's other parts.

    A vessel or a single part that stands on its support is whole. Any other may continue where it is occluded.
    """
    bias_sigma = depth_bias * observation.distance
    if model.discrepancy is None:
        return replace(model, bias_sigma=bias_sigma)
    depths = _measure_occluded_depths(model.outer, observation, others)
    variances = ROUGHNESS_GAIN * model.discrepancy.estimate_roughness(bias_sigma) * depths
    if (others and model.cavity is None) or not is_resting(model.outer, observation):
        variances += (FRAGMENT_GRADIENT * depths) ** 2
    discrepancy = model.discrepancy._replace(extrapolation_weight=EXTRAPOLATION_WEIGHT, occlusion_variances=variances)
    return replace(model, bias_sigma=bias_sigma, discrepancy=discrepancy)


def _measure_occluded_depths(shape: Superellipsoid, observation: Observation, others: Sequence[Model]) -> Array:
    """Returns how far each probe can move along its normal before it meets free space, the support or `others`.

    The first step does not count: free space is not resolved that near a surface.
    """
    (points, normals, _), step = shape.surface(PROBE_COUNT), PROBE_STEP * observation.distance
    moved = (points + step * np.arange(1, PROBE_STEP_COUNT + 1)[:, None, None] * normals).reshape(-1, 3)
    is_occluded = observation.free_space.compute_clearance(moved) < 2 * observation.tolerance
    if observation.support is not None:
        is_occluded &= observation.support.compute_heights(moved) > 0
    for other in others:
        is_occluded &= other.outer.gauge(moved) > 1
    return np.asarray(step * np.logical_and.accumulate(is_occluded.reshape(-1, PROBE_COUNT))[1:].sum(axis=0))
