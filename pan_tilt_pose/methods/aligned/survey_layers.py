"""Sorts the keyframes of a survey with several times of day into layers, so that each layer has one appearance."""

import math
from dataclasses import replace

import numpy as np

from pan_tilt_pose.calibration.alignment.pyramid import Pyramid
from pan_tilt_pose.methods.aligned.keyframe_map import KeyframeMap
from pan_tilt_pose.methods.aligned.layers import MAX_LAYER_COUNT, is_consistent

NEIGHBOUR_COUNT = 4 * MAX_LAYER_COUNT
MAX_NEIGHBOUR_DISTANCE = 0.6  # view angles
CONFLICT_DISTANCE = 0.3  # view angles; closer keyframes of different appearances go to different layers
MIN_APPEARANCE_SIZE = 3  # keyframes; a smaller group is blank or holds a passer-by


def sort_into_layers(keyframe_map: KeyframeMap) -> KeyframeMap:
    """An appearance is a connected set of consistent keyframes. The largest takes the first layer."""
    rig, keyframes = keyframe_map.rig, keyframe_map.keyframes
    cosines = keyframe_map.directions @ keyframe_map.directions.T
    components = np.arange(len(keyframes))
    for index, keyframe in enumerate(keyframes):
        frame = Pyramid.from_image(keyframe.image)
        for other in np.argsort(-cosines[index])[:NEIGHBOUR_COUNT]:
            is_near = cosines[index, other] > math.cos(MAX_NEIGHBOUR_DISTANCE * rig.view_angle)
            is_separate = components[other] != components[index]
            if is_near and is_separate and is_consistent(frame, keyframe.orientation, keyframes[other], rig):
                components[components == components[other]] = components[index]
    sizes = np.bincount(components)[components]
    if len(set(components[sizes >= MIN_APPEARANCE_SIZE])) < 2:
        return keyframe_map
    conflicts = (cosines > math.cos(CONFLICT_DISTANCE * rig.view_angle)) & (components[:, None] != components)
    layers = np.full(len(keyframes), -1)
    for index in np.lexsort((components, -sizes)):
        layers[index] = min(set(range(MAX_LAYER_COUNT)) - set(layers[conflicts[index]]), default=MAX_LAYER_COUNT - 1)
    return KeyframeMap(rig, tuple(replace(each, layer=n) for each, n in zip(keyframes, layers.tolist(), strict=True)))
