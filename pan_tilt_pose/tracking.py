"""Locating the frames of a stream, each from the best prior. `Tracker`, the nodes and bag evaluation all run this."""

from gaze_common.arrays import Array
from pan_tilt_pose.atlas import Atlas
from pan_tilt_pose.gate import Gate, GateConfig
from pan_tilt_pose.gate.parallax import admit_parallax
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.pose import Estimate, Fused, Observation, Pose


class Locator:
    """Searches first at the gate's latest prediction, or else at the last accepted frame; with that frame's zoom."""

    def __init__(self, pose_map: PoseMap | Atlas) -> None:
        self.pose_map = pose_map
        self._prior: Pose | None = None

    def locate_observation(self, observation: Observation, predicted: Pose | None = None) -> Estimate:
        """`predicted` is the gate's pose for this very frame, if the caller has it."""
        if predicted:
            self._set_prediction(predicted)
        estimate = self.pose_map.locate_observation(observation, self._prior)
        if admit_parallax(estimate).accepted:
            self._prior = estimate.pose
        return estimate

    def add_gate_result(self, fused: Fused) -> None:
        """Follows dead reckoning through frames that the gate did not use."""
        if fused.calibrated and not fused.accepted:
            self._set_prediction(fused.pose)

    def _set_prediction(self, pose: Pose) -> None:
        last = self._prior or pose
        self._prior = Pose(pose.pan, pose.tilt, pose.position, last.roll, last.magnification)


class Tracker(Locator):
    """Follows a head through a map or an atlas: locates each frame, then gates it."""

    def __init__(self, pose_map: PoseMap | Atlas, config: GateConfig | None = None) -> None:
        super().__init__(pose_map)
        self.gate = Gate(config)
        self.estimate: Estimate | None = None  # of the last frame, before the gate

    def update(self, image: Array, reckoned: Array | None, stamp: float) -> Fused:
        """The pose at a grey or BGR frame. `reckoned` and `stamp` are as in `Gate.update`."""
        self.estimate = self.locate_observation(self.pose_map.extract(image), self.gate.predict_pose(reckoned, stamp))
        return self.gate.update(self.estimate, reckoned, stamp)
