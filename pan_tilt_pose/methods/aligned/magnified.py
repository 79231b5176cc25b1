"""Templates for zoomed frames. A keyframe's own patches would be too few in the view, and too large."""

from dataclasses import replace
from functools import lru_cache

import cv2

from pan_tilt_pose.calibration.alignment.pyramid import Pyramid
from pan_tilt_pose.calibration.alignment.template import Template, build_template
from pan_tilt_pose.calibration.keyframe import Keyframe, get_depth_grid_shape
from pan_tilt_pose.calibration.rig import Rig


@lru_cache(maxsize=24)  # each takes 0.8 MB
def get_magnified_template(keyframe: Keyframe, rig: Rig) -> Template:
    """Returns the template of the keyframe at twice its size. Its patches are rays, so it serves the same rig."""
    image = cv2.resize(keyframe.image, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    rows, columns = get_depth_grid_shape(image)
    inverse_depth = keyframe.inverse_depth.repeat(2, axis=0).repeat(2, axis=1)[:rows, :columns]
    magnified_rig = replace(rig, camera=rig.camera.resized(*image.shape[::-1]))
    return build_template(replace(keyframe, image=image, inverse_depth=inverse_depth), magnified_rig)._replace(
        # Interpolation hides the noise from its estimator, while each level has that of the next finer one.
        noise_sigma=2 * Pyramid.from_image(keyframe.image).noise_sigma
    )
