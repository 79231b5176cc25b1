"""The feature node: the only one that receives the full frame."""

import numpy as np
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from gaze_common.messages.grey import GreyDecoder
from gaze_common.nodes.memory import reuse_frame_buffers
from gaze_common.nodes.messages import make_image_message
from gaze_common.nodes.node import IMAGES, OK, STALE, GazeNode
from gaze_common.nodes.run import run_node
from gaze_common.nodes.settings import watch_settings
from pan_tilt_pose.atlas import open_map
from pan_tilt_pose.nodes.map_settings import MapSettings
from pan_tilt_pose.nodes.messages import fill_stamp


class EdgeFeatures(GazeNode):
    def __init__(self) -> None:
        super().__init__("edge_features")
        reuse_frame_buffers()
        settings = self.declare_settings(MapSettings)
        self._replace_map(settings)
        watch_settings(self, settings, self._replace_map)
        self._decoder = GreyDecoder()
        self._frame_shape: tuple[int, ...] = ()
        self._frame_count = 0  # since the last status
        self._features = self.advertise(Image, "features")
        self._reduced = self.advertise(Image, "reduced")
        self._frame_info = self.advertise(CameraInfo, "frame_info", depth=1, latched=True)
        self._edges = self.advertise(Image, "edges", depth=1)
        self.subscribe(IMAGES, "image", self._on_image, depth=5)

    def _replace_map(self, settings: MapSettings) -> None:
        pose_map = open_map(settings.map_path)
        pose_map.extract(np.zeros(pose_map.frame_size[::-1], np.uint8))  # loads the kernels
        self._map = pose_map

    def _on_image(self, message: Image | CompressedImage) -> None:
        head = fill_stamp(message.header, self.get_time)
        grey = self._decoder.decode_message(message, self.get_time())
        observation = self._map.extract(grey)
        if grey.shape != self._frame_shape:
            height, width = self._frame_shape = grey.shape
            self._frame_info.publish(CameraInfo(header=head, width=width, height=height))
        self._reduced.publish(make_image_message(head, observation.reduced))
        self._features.publish(make_image_message(head, observation.features))
        if self._edges.get_subscription_count():
            self._edges.publish(make_image_message(head, self._map.render_edges(grey)))
        self._frame_count += 1

    def update_status(self) -> None:
        if self._frame_count:
            self.set_status(OK, "extracting features", frames_per_second=self._frame_count)
        else:
            self.set_status(STALE, f"no frames on {self.resolve_topic_name('image')}")
        self._frame_count = 0


def main() -> None:
    run_node(EdgeFeatures)
