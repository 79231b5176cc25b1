"""The planner node under a 640x480 depth stream at 30 Hz, from a sensor that jumps to a new pose every second."""

import time

import numpy as np
from geometry_msgs.msg import PoseStamped
from rcl_interfaces.srv import ListParameters
from sensor_msgs.msg import CameraInfo, Image, PointCloud2

from active_gaze.simulator.noise import add_depth_noise
from active_gaze.simulator.stage import RANGE_CAMERA, TABLE_TOP
from active_gaze.simulator.world import World
from bench.nodes import read_memory_mb
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.nodes.graph import NodeGraph
from gaze_common.nodes.messages import make_camera_info_message, make_header, make_image_message, make_pose_message
from superellipsoid_gaze.planning.sensor import build_facing_poses
from superellipsoid_gaze.shapes.geometry import sample_sphere

CAMERA = RANGE_CAMERA.resized(640, 480)
RATE, POSE_COUNT = 30, 40


def main() -> None:
    world, rng, target = World.staged(), np.random.default_rng(0), TABLE_TOP + np.array([0, 0, 0.2])
    poses = rng.permutation(build_facing_poses(target + 0.75 * sample_sphere(2 * POSE_COUNT)[:POSE_COUNT], target))
    images = [make_image_message(make_header(0), add_depth_noise(world.depth(CAMERA, pose), rng)) for pose in poses]
    with NodeGraph() as graph:
        probe, delays, response_times, memory = graph.probe, [], [], []
        depths, infos = probe.advertise(Image, "depth", depth=2), probe.advertise(CameraInfo, "depth/camera_info")
        pose_publisher = probe.advertise(PoseStamped, "sensor_pose")
        probe.subscribe(
            PointCloud2,
            "models",
            lambda cloud: delays.append(time.time() - convert_stamp_to_seconds(cloud.header.stamp)),
        )
        node = graph.start("gaze_planner", {"max_range": 1.5})
        graph.wait_until_ready(node)
        client, start = probe.create_client(ListParameters, "gaze_planner/list_parameters"), time.monotonic()
        for frame in range(RATE * POSE_COUNT):
            time.sleep(max(start + frame / RATE - time.monotonic(), 0))
            now, image = time.time(), images[frame // RATE]
            image.header = make_header(now, "eye")
            pose_publisher.publish(
                PoseStamped(header=make_header(now, "world"), pose=make_pose_message(poses[frame // RATE]))
            )
            infos.publish(make_camera_info_message(image.header, CAMERA))
            depths.publish(image)
            if frame % 3 == 0:
                call = client.call_async(ListParameters.Request())
                call.add_done_callback(lambda _, asked=now: response_times.append(time.time() - asked))
            if frame % RATE == 0:
                memory.append(read_memory_mb(node, "RssAnon"))
        graph.wait_until_ready(node)
        resident, peak = read_memory_mb(node, "VmRSS"), read_memory_mb(node, "VmHWM")
        received = int({pair.key: pair.value for pair in graph.get_status(node).values}["frames"])
    rows = {
        "frames received, %": 100 * received / (RATE * POSE_COUNT),
        "service call answered, median ms": 1e3 * np.median(response_times),
        "service call answered, 99th percentile ms": 1e3 * np.percentile(response_times, 99),
        "new view to models, first 5 views, median ms": 1e3 * np.median(delays[:5]),
        "new view to models, last 10 views, median ms": 1e3 * np.median(delays[-10:]),
        "private memory, views 16 to 20, median MB": np.median(memory[15:20]),
        "private memory, last 5 views, median MB": np.median(memory[-5:]),
        "resident with libraries and DDS, at the end, MB": resident,
        "resident with libraries and DDS, peak MB": peak,
    }
    for label, value in rows.items():
        print(f"{label:<48}{value:>8.1f}")


if __name__ == "__main__":
    main()
