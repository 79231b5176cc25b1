"""The illumination-invariant edge features of the `aligned` and `translation` methods."""

from dataclasses import dataclass

import cv2
import numpy as np

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.alignment.pyramid import Pyramid
from pan_tilt_pose.pose import Observation

CONTRAST_FLOOR = 0.3  # grey levels at the coarsest level; fainter edges are not amplified to full strength


@dataclass(frozen=True)
class _LocalObservation(Observation):
    """An observation that was not serialised, and so still has the pyramid that its features came from."""

    pyramid: Pyramid


def build_observation(reduced: Array) -> Observation:
    pyramid = Pyramid.from_image(reduced)
    return _LocalObservation(compute_edge_features(pyramid.levels[-1]), reduced, pyramid)


def get_pyramid(observation: Observation) -> Pyramid:
    if isinstance(observation, _LocalObservation):
        return observation.pyramid
    return Pyramid.from_image(observation.reduced)


def compute_edge_features(image: Array) -> Array:
    """Returns a float32 image band-passed and divided by its local contrast."""
    band = image - cv2.GaussianBlur(image, (5, 5), 0, borderType=cv2.BORDER_REPLICATE)
    return np.asarray(band / np.sqrt(cv2.GaussianBlur(band * band, (7, 7), 0) + CONTRAST_FLOOR**2))
