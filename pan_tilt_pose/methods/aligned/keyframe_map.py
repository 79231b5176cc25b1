"""The keyframes of one viewpoint, with their rig."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaze_common.arrays import Array
from gaze_common.rotations import wrap_angle
from pan_tilt_pose.calibration.keyframe import Keyframe, find_nearest_direction, get_depth_grid_shape
from pan_tilt_pose.calibration.rig import Rig, compute_directions
from pan_tilt_pose.methods.aligned.appearance import AppearanceIndex
from pan_tilt_pose.methods.aligned.feature_matching import FeatureIndex
from pan_tilt_pose.methods.aligned.keypoints import KeypointIndex
from pan_tilt_pose.methods.panorama import Panorama

MIN_SPARSE_SPACING = 0.5  # view angles from a keyframe to its nearest neighbour
MIN_HAND_HELD_ROLL_SIGMA = math.radians(0.15)
MAX_LAYER_DISTANCE = 0.5  # view angles
SEARCH_INDICES = ("panoramas", "appearance_index", "keypoint_index", "feature_index")


@dataclass(frozen=True, eq=False)
class KeyframeMap:
    rig: Rig
    keyframes: tuple[Keyframe, ...]

    @cached_property
    def orientations(self) -> Array:
        return np.array([keyframe.orientation for keyframe in self.keyframes])

    @cached_property
    def directions(self) -> Array:
        return compute_directions(self.orientations)

    @cached_property
    def layers(self) -> tuple["KeyframeMap", ...]:
        """The keyframes by appearance layer. The first layer covers every mapped direction."""
        indices = sorted({keyframe.layer for keyframe in self.keyframes})
        if len(indices) == 1:
            return (self,)
        return tuple(KeyframeMap(self.rig, tuple(k for k in self.keyframes if k.layer == index)) for index in indices)

    @cached_property
    def panoramas(self) -> tuple[Panorama, ...]:
        return tuple(Panorama(layer.keyframes, self.rig) for layer in self.layers)

    @property
    def panorama(self) -> Panorama:
        return self.panoramas[0]

    @cached_property
    def appearance_index(self) -> AppearanceIndex:
        """Of the first layer only: a partial layer lacks the alternatives that a match must be weighed against."""
        return AppearanceIndex(self.layers[0].keyframes, self.rig)

    @cached_property
    def keypoint_index(self) -> KeypointIndex:
        return KeypointIndex(self.layers[0].keyframes, self.rig)

    @cached_property
    def feature_index(self) -> FeatureIndex | None:
        """None unless the survey is hand-held or so sparse that a frame may overlap no keyframe by much."""
        layer = self.layers[0]
        cosines = layer.directions @ layer.directions.T - 2 * np.eye(len(layer.keyframes))
        spacing = math.acos(np.clip(np.median(cosines.max(axis=1)), -1, 1)) / self.rig.view_angle
        is_sparse = spacing > MIN_SPARSE_SPACING or self.rig.roll_sigma > MIN_HAND_HELD_ROLL_SIGMA
        return FeatureIndex(layer.keyframes, self.rig) if is_sparse and len(layer.keyframes) > 1 else None

    def add_keyframe(self, added: Keyframe, removed: Keyframe | None = None) -> "KeyframeMap":
        """Returns a changed copy, with this map's search indices."""
        keyframes = (*(each for each in self.keyframes if each is not removed), added)
        return KeyframeMap(self.rig, keyframes).share_indices(self, SEARCH_INDICES)

    def share_indices(self, source: "KeyframeMap", names: Collection[str]) -> "KeyframeMap":
        """Takes those of the named indices that `source` has built, as they are slow to build. Returns this map."""
        vars(self).update({name: index for name, index in vars(source).items() if name in names})
        return self

    def find_appearances(self, orientation: Array) -> list[Keyframe]:
        """Returns the nearest keyframe of the first layer, then that of each other layer that overlaps the view."""
        first, *others = [layer.find_nearest(orientation) for layer in self.layers]
        return [first[0]] + [keyframe for keyframe, distance in others if distance < MAX_LAYER_DISTANCE]

    def find_nearest(self, orientation: Array) -> tuple[Keyframe, float]:
        """Returns the nearest keyframe, and its distance in view angles."""
        index, angle = find_nearest_direction(self.directions, orientation.item(0), orientation.item(1))
        return self.keyframes[index], angle / self.rig.view_angle

    def to_labels(self, orientation: Array) -> Array:
        """Returns an orientation's labels, with pan in the revolution that the survey's labels used."""
        pan, tilt = self.rig.to_labels(orientation).tolist()
        return np.array([self._central_pan + wrap_angle(pan - self._central_pan), tilt])

    @cached_property
    def _central_pan(self) -> float:
        pans = self.rig.to_labels(self.orientations)[:, 0]
        centre = float(pans.min() + pans.max()) / 2
        return math.pi * round(centre / math.pi) if np.ptp(pans) + self.rig.view_angle > math.tau else centre

    def to_arrays(self) -> dict[str, Array]:
        return {
            **self.rig.to_arrays(),
            # Differences along rows, modulo 256, take a third less space once compressed.
            "keyframe_differences": np.diff([keyframe.image for keyframe in self.keyframes], prepend=np.uint8(0)),
            "keyframe_poses": self.orientations,
            "keyframe_covariances": np.array([keyframe.covariance for keyframe in self.keyframes]),
            "keyframe_nearness": np.array([keyframe.inverse_depth for keyframe in self.keyframes]),
            "keyframe_layers": np.array([keyframe.layer for keyframe in self.keyframes]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "KeyframeMap":
        images = arrays["keyframe_differences"].cumsum(axis=2, dtype=np.uint8)
        count, height, width = images.shape
        shapes = {"poses": (3,), "covariances": (2, 2), "nearness": get_depth_grid_shape(images[0])}
        fields = [arrays[f"keyframe_{name}"].astype(float).reshape(count, *shape) for name, shape in shapes.items()]
        layers = arrays.get("keyframe_layers", np.zeros(count)).astype(int).reshape(count).tolist()
        return cls(Rig.from_arrays(arrays, width, height), tuple(map(Keyframe, images, *fields, layers)))
