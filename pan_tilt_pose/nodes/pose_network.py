"""The network node: from a frame's features to its pose, or the reason why not."""

from collections import Counter
from dataclasses import dataclass, replace

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped
from sensor_msgs.msg import CameraInfo, Image

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.messages.images import decode_image
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.memory import reuse_frame_buffers
from gaze_common.nodes.messages import make_header, make_image_message
from gaze_common.nodes.node import OK, STALE, WARN, GazeNode
from gaze_common.nodes.pairing import StampSynchronizer
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import JointSettings, define_setting, watch_settings
from pan_tilt_pose.learning.background import BackgroundLearner
from pan_tilt_pose.nodes.map_settings import MapSettings
from pan_tilt_pose.nodes.messages import (
    FrameSettings,
    fused_of,
    get_description,
    infer_label_signs,
    make_direction_message,
    make_verdict_message,
)
from pan_tilt_pose.pose import Observation, Rejection
from pan_tilt_pose.tracking import Locator


@dataclass(frozen=True)
class NetworkSettings(MapSettings, FrameSettings, JointSettings):
    learn: bool = define_setting(False, "Extend and renew the map from frames that pass the gate, in a copy beside it")


class PoseNetwork(GazeNode):
    def __init__(self) -> None:
        super().__init__("pose_network")
        reuse_frame_buffers()
        self._settings = self.declare_settings(NetworkSettings)
        self._description = DescriptionSource(self, self._settings.joints, self._settings.head_frame)
        self._learning = self._start_learning() if self._settings.learn else None
        self._locator = Locator(self._learning.learner.pose_map if self._learning else self._settings.load_map())
        watch_settings(self, self._settings, self._replace_map)
        self._frame_size: tuple[int, int] | None = None  # from the feature node
        self._base_yaw = 0.0  # this and the next are from the gate
        self._base_state: Array | None = None
        self._rejections: Counter[Rejection | None] = Counter()  # since the last status; None counts accepted frames
        self._belief = self.advertise(Image, "belief")
        self._verdict = self.advertise(DiagnosticArray, "verdict")
        self._estimate = self.advertise(PoseWithCovarianceStamped, "estimate")
        pairs = StampSynchronizer(self._on_frame)
        self.subscribe(CameraInfo, "frame_info", self._on_frame_info, depth=1, latched=True)
        self.subscribe(Image, "features", pairs.add_first, depth=5)
        self.subscribe(Image, "reduced", pairs.add_second, depth=5)
        self.subscribe(DiagnosticArray, "corrected/verdict", self._on_gate_verdict)

    def close(self) -> None:
        if self._learning:
            self._learning.close()

    def _start_learning(self) -> BackgroundLearner:
        learning = BackgroundLearner(self._settings.map_path)
        self.get_logger().info(f"learning into {learning.path}")
        self._gated_frames = StampSynchronizer(
            lambda reduced, verdict: learning.submit_frame(
                decode_image(reduced), fused_of(verdict), convert_stamp_to_seconds(verdict.header.stamp)
            )
        )
        return learning

    def _replace_map(self, settings: NetworkSettings) -> None:
        if self._learning:
            raise GazeError("parameter map cannot change while learn is true")
        self._locator, self._settings = Locator(settings.load_map()), settings

    def _on_frame_info(self, info: CameraInfo) -> None:
        self._frame_size = (info.width, info.height) if info.width and info.height else None

    def _on_gate_verdict(self, verdict: DiagnosticArray) -> None:
        fused = fused_of(verdict)
        self._locator.add_gate_result(fused)
        if fused.base_state is not None:
            self._base_yaw, self._base_state = fused.base_yaw, fused.base_state
        if self._learning:
            self._gated_frames.add_second(verdict)

    def _on_frame(self, features: Image, reduced: Image) -> None:
        if self._learning:
            self._locator.pose_map = self._learning.learner.pose_map
            self._gated_frames.add_first(reduced)
        observation = Observation(decode_image(features), decode_image(reduced), frame_size=self._frame_size)
        estimate = self._locator.locate_observation(observation)
        self._rejections[estimate.rejection] += 1
        estimate = replace(estimate, camera_frame=features.header.frame_id, base_state=self._base_state)
        head = make_header(features.header.stamp, self._settings.get_frame(estimate))
        assert estimate.belief is not None
        self._belief.publish(make_image_message(head, estimate.belief.to_rows()))  # the gate wakes meanwhile
        extras = {"entropy": estimate.belief.entropy, "focal_length": estimate.focal_length}
        self._verdict.publish(make_verdict_message(head, self.get_name(), estimate, **extras))
        if estimate.accepted:
            label_signs = infer_label_signs(get_description(self._description, estimate), estimate)
            pan_offset = 0.0 if estimate.region else -self._base_yaw  # head_frame turns with the base
            self._estimate.publish(make_direction_message(head, estimate, label_signs, pan_offset))

    def update_status(self) -> None:
        counts = {"frames_per_second": self._rejections.total(), "accepted_per_second": self._rejections[None]}
        if self._learning:
            counts["keyframes"] = len(self._learning.learner.keyframe_map.keyframes)
        if not self._rejections:
            self.set_status(STALE, f"no frames on {self.resolve_topic_name('features')}")
        elif rejection := self._rejections.most_common(1)[0][0]:
            self.set_status(WARN, f"rejecting frames: {rejection.label}", **counts)
        else:
            self.set_status(OK, "locating", **counts)
        self._rejections.clear()


def main() -> None:
    run_node(PoseNetwork)
