"""Retrains a map's network on its keyframes. As a program, it takes the input map's path and the output map's."""

import sys
from dataclasses import replace

from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.methods.aligned.method import AlignedMethod
from pan_tilt_pose.methods.aligned.training import train_network


def with_new_network(pose_map: PoseMap) -> PoseMap:
    method = pose_map.estimator
    assert isinstance(method, AlignedMethod)
    return replace(pose_map, estimator=replace(method, network=train_network(method.keyframe_map)))


if __name__ == "__main__":
    with_new_network(PoseMap.load(sys.argv[1])).save(sys.argv[2])
