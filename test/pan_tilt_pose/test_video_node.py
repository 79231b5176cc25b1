import cv2
import pytest
from support.bags import encode_video
from support.views import render_view

from active_gaze.simulator.stage import COLOUR_CAMERA
from gaze_common.messages.images import decode_image
from pan_tilt_pose.calibration.alignment.pyramid import reduce_frame

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from sensor_msgs.msg import CompressedImage, Image

from gaze_common.nodes.messages import make_header


def test_the_feature_node_joins_an_h264_stream_at_a_key_frame(graph, room_map):
    frames = [render_view(pan, 0, camera=COLOUR_CAMERA) for pan in range(6)]
    packets = encode_video(frames, key_interval=3, preset="ultrafast")
    publisher = graph.probe.advertise(CompressedImage, "image")
    reduced = graph.probe.collect_messages(Image, "reduced")
    graph.wait_until_ready(graph.start("edge_features", {"map": room_map}))
    graph.wait_until(publisher.get_subscription_count, "the subscription")
    for index in range(1, 6):
        publisher.publish(CompressedImage(header=make_header(index), format="h264", data=packets[index]))
    graph.wait_until(lambda: len(reduced) == 3, "three frames")
    for index, message in enumerate(reduced, 3):
        assert message.header.stamp.sec == index
        assert cv2.absdiff(decode_image(message), reduce_frame(frames[index])).mean() < 2
