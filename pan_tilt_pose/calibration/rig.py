"""The calibrated head: its lens, the camera's mount, and the labels' convention."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.camera.lens import Coefficients
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_rotation
from pan_tilt_pose.calibration.zoom_curve import ZoomCurve

DEFORMATION_COUNT = 5  # zoom, shift in x and in y, shear, stretch: see `alignment.matching`
MIN_SIGN_RANGE = 0.01  # view angles; the sign of an axis that moved less is unobservable
# The shape of each field that a map stores as `rig_<field>`.
STORED_FIELDS = {
    "roll": (),
    "yaw": (),
    "lens_offset": (3,),
    "label_gains": (2,),
    "tilt_zero": (),
    "roll_sigma": (),
    "deformation_sigmas": (DEFORMATION_COUNT,),
}


class KernelRig(NamedTuple):
    """The fields of a `Rig` that projection needs, as a type that numba accepts."""

    fx: float
    fy: float
    cx: float
    cy: float
    is_equidistant: bool
    coefficients: Coefficients
    lens_offset: tuple[float, ...]
    yaw: float
    roll: float


@dataclass(frozen=True)
class Rig:
    """Radians. An *orientation* is true pan (left), tilt (up) and roll; *labels* are the user's pan and tilt."""

    camera: Camera  # of the reduced image
    roll: float = 0.0  # of the camera on its mount
    yaw: float = 0.0  # of the optical axis, from perpendicular to the tilt axis
    lens_offset: tuple[float, ...] = (0.0, 0.0, 0.0)  # from the axes: optical frame, in mean scene distances
    label_gains: tuple[float, ...] = (1.0, 1.0)  # true pan and tilt per unit of label, sign included
    tilt_zero: float = 0.0  # true tilt at a label of zero
    roll_sigma: float = 0.0  # from view to view
    deformation_sigmas: tuple[float, ...] = (0.0,) * DEFORMATION_COUNT  # between neighbouring views
    zoom_curve: ZoomCurve | None = None  # of a survey with a `zoom` column; `camera` has a magnification of 1

    @cached_property
    def view_angle(self) -> float:
        """The geometric mean of the two fields of view. It is the unit of distances between views."""
        return math.sqrt(math.prod(self.camera.fov))

    @cached_property
    def label_covariance_scale(self) -> Array:
        """Multiplies a covariance of true pan and tilt, element by element, into one of labels."""
        return np.asarray(1 / np.outer(self.label_gains, self.label_gains))

    @cached_property
    def scale_sigma(self) -> float:
        """The relative error of an angle measured across the image."""
        zoom, *_, stretch = self.deformation_sigmas
        return math.hypot(zoom, stretch)

    @cached_property
    def kernel_rig(self) -> KernelRig:
        camera = self.camera
        fx, fy, cx, cy, yaw, roll = map(float, (camera.fx, camera.fy, camera.cx, camera.cy, self.yaw, self.roll))
        lens_offset = tuple(map(float, self.lens_offset))
        return KernelRig(fx, fy, cx, cy, camera.model == "equidistant", camera.coefficients, lens_offset, yaw, roll)

    def to_orientations(self, labels: Array) -> Array:
        """Returns the (..., 3) orientations of (..., 2) labels."""
        gains, zeros = self._label_mapping
        return np.asarray(labels.take((0, 1, 1), axis=-1) * gains + zeros)

    def to_labels(self, orientations: Array) -> Array:
        """Returns the (..., 2) labels of (..., 2 or more) true angles."""
        gains, zeros = self._label_mapping
        return np.asarray((orientations[..., :2] - zeros[:2]) / gains[:2])

    @cached_property
    def _label_mapping(self) -> tuple[Array, Array]:
        """The gains and the zeros of pan, tilt and roll."""
        return np.array([*self.label_gains, 0.0]), np.array([0.0, self.tilt_zero, self.roll])

    def compute_rotation(self, orientation: Array) -> Array:
        """Returns the 3x3 rotation from the optical frame to the head's base."""
        pan, tilt, roll = orientation
        return np.asarray(
            compute_head_rotation(pan, tilt) @ compute_head_rotation(self.yaw, 0.0, roll) @ OPTICAL_TO_BODY
        )

    def to_arrays(self) -> dict[str, Array]:
        camera, curve = self.camera, self.zoom_curve
        return {
            "rig_lens_model": np.array(camera.model),
            "rig_pinhole": np.array([camera.fx, camera.fy, camera.cx, camera.cy], float),
            "rig_distortion": np.array(camera.distortion, float),
            **{f"rig_{name}": np.array(getattr(self, name), float) for name in STORED_FIELDS},
            **({"rig_zoom_curve": np.array([curve.settings, curve.magnifications])} if curve else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], width: int, height: int) -> "Rig":
        fx, fy, cx, cy = arrays["rig_pinhole"].tolist()
        distortion, model = tuple(arrays["rig_distortion"].tolist()), str(arrays["rig_lens_model"])
        fields = {name: arrays[f"rig_{name}"].reshape(shape).tolist() for name, shape in STORED_FIELDS.items()}
        fields = {name: tuple(value) if STORED_FIELDS[name] else value for name, value in fields.items()}
        curve = ZoomCurve(*arrays["rig_zoom_curve"].reshape(2, -1)) if "rig_zoom_curve" in arrays else None
        return cls(Camera(width, height, fx, fy, cx, cy, distortion, model), **fields, zoom_curve=curve)


def compute_directions(angles: Array) -> Array:
    """Returns the (..., 3) unit viewing directions of (..., 2 or more) true angles, ignoring the mount's yaw."""
    pan, tilt = angles[..., 0], angles[..., 1]
    return np.stack([np.cos(pan) * np.cos(tilt), np.sin(pan) * np.cos(tilt), np.sin(tilt)], axis=-1)
