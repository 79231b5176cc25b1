"""What the pipeline's stages hand to each other. Radians and metres, in the sign convention of the map's labels."""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.coding import Belief


def subtract_poses(poses: Array, others: Array) -> Array:
    """`poses - others`, for vectors ordered as `Pose.to_vector`, with pan wrapped to [-pi, pi)."""
    result = poses - others
    result.T[0] = wrap_angle(result.T[0])  # a scalar for a single pose, which is several times faster than a 0-d array
    return np.asarray(result)


@dataclass(frozen=True)
class Pose:
    """Where a camera points. With a position, `pan` is the camera's heading in the map."""

    pan: float
    tilt: float
    position: Array | None = None  # (2,) x, y
    roll: float | None = None  # this and the next are as in `Estimate`, and speed up a search from this pose
    magnification: float = 1.0

    @classmethod
    def from_vector(cls, vector: Array, name: str = "pose") -> Self:
        """From the public API's (pan, tilt) or (heading, tilt, x, y). `name` is the parameter's, for the error."""
        values = np.array(vector, float)
        if values.shape not in ((2,), (4,)):
            raise GazeError(f"{name} must be (pan, tilt) or (heading, tilt, x, y), but its shape is {values.shape}")
        return cls(float(values[0]), float(values[1]), values[2:] if len(values) == 4 else None)

    @property
    def angles(self) -> Array:
        """(2,) pan and tilt."""
        return np.array([self.pan, self.tilt])

    def to_vector(self) -> Array:
        """Pan, tilt, then any position: the order of a covariance's rows."""
        return self.angles if self.position is None else np.array([self.pan, self.tilt, *self.position])


class Rejection(StrEnum):
    """Why a frame was not used. The value is the JSON key `rejection`; `label` starts the sentence `reason`."""

    label: str

    def __new__(cls, value: str, label: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.label = value, label or value.replace("_", " ")
        return member

    # By a map
    FEATURELESS_VIEW = "featureless_view"
    NO_MATCH = "no_match"
    TOO_LITTLE_DETAIL = "too_little_detail"
    AMBIGUOUS_VIEW = "ambiguous_view"
    NOT_GAUSSIAN = "not_gaussian", "the output is not one Gaussian"
    MOVED_BASE = "moved_base"
    CHANGED_ZOOM = "changed_zoom"
    # By an atlas
    UNKNOWN_REGION = "unknown_region", "in no known region"
    SEVERAL_REGIONS = "several_regions", "fits several regions"
    # By the gate
    NOT_FINITE = "not_finite", "not a number"
    INCONSISTENT = "inconsistent", "disagrees with dead reckoning"
    ENTERING_REGION = "entering_region", "entering a region"
    REVERSED_JOINT = "reversed_joint", "dead reckoning runs opposite to the map"
    FROZEN_CAMERA = "frozen_camera"
    ALIASED_VIEW = "aliased_view"
    BASE_AWAY = "base_away", "the base has left the mapped position"
    NO_FRAMES = "no_frames"
    # By an evaluation
    UNUSABLE_FRAME = "unusable_frame"
    # By a user's own locator
    OTHER = "other"

    def format_reason(self, detail: str = "") -> str:
        """The sentence to display."""
        return f"{self.label}: {detail}" if detail else self.label


def _fill_rejection(result: "Estimate | Fused") -> None:
    """Programs and recorded verdicts of version 0.1.0 give only `reason`; its label then identifies the rejection."""
    if result.accepted:
        object.__setattr__(result, "rejection", None)
    elif result.rejection is None:
        matches = (member for member in Rejection if result.reason.startswith(member.label))
        object.__setattr__(result, "rejection", next(matches, Rejection.OTHER))


@dataclass(frozen=True)
class Observation:
    """All that later stages need of a frame. It depends on the method and the frame alone, not on a map's content."""

    features: Array  # 2D float32: the network's input
    reduced: Array  # 2D uint8: the image to align
    frame_size: tuple[int, int] | None = field(default=None, kw_only=True)  # width, height; by default the map's


@dataclass(frozen=True)
class Estimate:
    """One frame's pose. The angles are the best guess even when the frame is rejected."""

    accepted: bool
    reason: str  # `rejection` as a sentence, for display only; empty when accepted
    pan: float
    tilt: float
    covariance: Array  # 2x2
    belief: Belief | None = None  # the network's distribution
    refined: bool = False  # alignment gave the angles; otherwise they only summarise `belief`
    region: str = ""
    position: Array | None = None  # x, y, from maps trained with positions
    position_covariance: Array | None = None  # 2x2
    ambiguous: bool = False  # rejected only because other poses fit as well, so dead reckoning may settle it
    rejection: Rejection | None = None  # None when accepted
    image_signs: Array | None = None  # (2,) +1 where a positive label turns the image's view left, or up
    camera_frame: str = ""  # the image's frame_id; the network node sets this and the next for the gate
    base_state: Array | None = None  # the last `Fused.base_state`, from which a restarted gate continues
    # From a map with a calibrated lens:
    roll: float | None = None  # about the optical axis, the mount's included; positive lowers the camera's right side
    magnification: float = 1.0  # the focal length over the survey's, at the same frame size
    zoom: float | None = None  # the head's setting, if the map has a zoom curve
    camera: Camera | None = None  # the lens at this frame's zoom and size
    # From the frame's deformation against the map:
    parallax_sigma: float = 0.0  # the part of `covariance` that is a bias, common to frames, from a moved base
    base_translations: Array | None = None  # (2, 3) where parallax shows: two solutions for `Fused.base_translation`
    skew: float = 0.0  # the shear and stretch of the rows, as from a rolling shutter
    displaced_fraction: float = 0.0  # of the matching patches, those that are displaced against the others

    def __post_init__(self) -> None:
        _fill_rejection(self)

    @property
    def pose(self) -> Pose:
        return Pose(self.pan, self.tilt, self.position, self.roll, self.magnification)

    @property
    def focal_length(self) -> float | None:
        """In pixels of this frame."""
        return None if self.camera is None else self.camera.fx

    @property
    def pose_covariance(self) -> Array:
        """Of `pose.to_vector()`."""
        if self.position is None:
            return self.covariance
        covariance = np.zeros((4, 4))
        covariance[:2, :2], covariance[2:, 2:] = self.covariance, self.position_covariance
        return covariance

    @property
    def is_usable(self) -> bool:
        """By the gate, which resolves ambiguity."""
        return self.accepted or self.ambiguous

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.pose.to_vector().sum() + self.pose_covariance.sum() + self.parallax_sigma)

    def shift_pan(self, angle: float) -> Self:
        """A copy with `angle` added to pan, and to the belief's pan axis."""
        if not angle:
            return self
        belief, pan = self.belief, wrap_angle(self.pan + angle)
        if belief is not None:
            pan_axis = replace(belief.axes[0], first=belief.axes[0].first + pan - self.pan)
            belief = replace(belief, axes=(pan_axis, *belief.axes[1:]))
        return replace(self, pan=pan, belief=belief)

    @classmethod
    def from_pose(cls, pose: Pose, covariance: Array, belief: Belief | None = None, refined: bool = False) -> Self:
        """An accepted frame. `covariance` is that of `pose.to_vector()`."""
        position_covariance = None if pose.position is None else covariance[2:, 2:]
        return cls(
            True, "", pose.pan, pose.tilt, covariance[:2, :2], belief, refined, "", pose.position, position_covariance
        )

    @classmethod
    def from_belief(cls, belief: Belief, rejection: Rejection, detail: str = "") -> Self:
        """A rejected frame, of which only the network has a guess."""
        means, variances = belief.compute_moments()
        covariance = np.diag(variances + [axis.step**2 for axis in belief.axes])
        return cls.from_pose(Pose.from_vector(means), covariance, belief).reject(rejection, detail)

    def reject(self, rejection: Rejection, detail: str = "") -> Self:
        """A rejected copy. It is `ambiguous` for AMBIGUOUS_VIEW and NOT_GAUSSIAN."""
        ambiguous = rejection in (Rejection.AMBIGUOUS_VIEW, Rejection.NOT_GAUSSIAN)
        reason = rejection.format_reason(detail)
        return replace(self, accepted=False, reason=reason, ambiguous=ambiguous, rejection=rejection)


@dataclass(frozen=True)
class Fused:
    """The gate's result: the head's angles. With a map that has positions, `pan` is the camera's heading."""

    accepted: bool  # this frame was used; otherwise the pose is dead-reckoned from the last frame that was
    reason: str  # why not, as in `Estimate`
    pan: float
    tilt: float
    covariance: Array  # 2x2
    calibrated: bool  # False while the pose is not registered to the map: it is then uncorrected dead reckoning
    offset: Array  # (2,) corrected minus reckoned pan and tilt
    slip: Array | None = None  # (2,) how far the offset moved, on the frame that confirms a slip
    inconsistency: float = 0.0  # of the latest series of estimates, radians
    fault: str = ""  # a lasting condition that needs the user's attention, in words
    region: str = ""
    position: Array | None = None
    position_covariance: Array | None = None
    rejection: Rejection | None = None  # None when accepted
    notice: str = ""  # a condition that the result allows for, in words
    base_translation: Array | None = None  # (3,) of a moved base: forward, left and up, over the scene's distance
    # From `StreamGate`:
    zoom: float | None = None  # the corrected setting; the reported one if the map has no zoom curve
    camera: Camera | None = None  # as in `Estimate`; None if the zoom has moved since the last frame that was used
    # With odometry and a map without positions:
    base_yaw: float = 0.0  # of the base from its mapped pose, in the sign of pan; `pan` excludes it
    base_state: Array | None = None  # the odometry's yaw, x and y at the mapped pose, and the sign of yaw in pan

    def __post_init__(self) -> None:
        _fill_rejection(self)

    @property
    def pose(self) -> Pose:
        """In the map, so with the base's yaw."""
        return Pose(wrap_angle(self.pan + self.base_yaw) if self.base_yaw else self.pan, self.tilt, self.position)
