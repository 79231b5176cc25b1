"""Finds a head's true angles per reported one from a survey's images, for heads that report no angles."""

import math
from dataclasses import dataclass

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from pan_tilt_pose.calibration.zoom_calibration import group_zoom_settings
from pan_tilt_pose.dataset import Dataset
from pan_tilt_pose.dataset.sequence import FrameSequence, NamedFrame
from pan_tilt_pose.maps.training import train

MIN_RANGE = math.radians(5)  # of true angles, on each axis
MAX_RESIDUAL = math.radians(1)  # root mean square; backlash stays below it


@dataclass(frozen=True)
class AxisScales:
    """True angles, positive left and up, are `gains * labels + zero`. Radians; pairs are (pan, tilt)."""

    gains: Array
    zero: Array  # pan keeps the head's own
    residual: float


def estimate_axis_scales(dataset: Dataset) -> AxisScales:
    """Maps the views without their labels, and fits a line from each axis's labels to the located angles."""
    if dataset.zooms is not None:
        dataset = dataset.select_views(group_zoom_settings(dataset.zooms, dataset.angles)[0])
    pose_map = train(FrameSequence(lambda: map(NamedFrame, dataset.names, dataset.images()), camera=dataset.camera))
    estimates = [pose_map.locate(image) for image in dataset.images()]
    labels = dataset.angles[[estimate.accepted for estimate in estimates]]
    angles = np.array([estimate.pose.angles for estimate in estimates if estimate.accepted]).reshape(-1, 2)
    order = np.argsort(labels[:, 0])
    angles[order, 0] = np.unwrap(angles[order, 0])
    lines = []
    for name, axis_labels, axis_angles in zip(("pan", "tilt"), labels.T, angles.T, strict=True):
        if len(set(axis_labels)) < 2 or np.ptp(axis_angles) < MIN_RANGE:
            raise GazeError(f"the located views span less than {math.degrees(MIN_RANGE):g} degrees of {name}")
        lines.append(np.polyfit(axis_labels, axis_angles, 1))
    gains, zero = np.transpose(lines)
    if (residual := math.sqrt(np.mean((gains * labels + zero - angles) ** 2))) > MAX_RESIDUAL:
        raise GazeError(
            f"the images' angles are not proportional to the labels: the residual of {math.degrees(residual):.1f} "
            f"degrees exceeds {math.degrees(MAX_RESIDUAL):g}"
        )
    return AxisScales(gains, zero * (0, 1), residual)
