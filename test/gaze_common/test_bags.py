import struct
from dataclasses import replace

import numpy as np
import pytest
import yaml
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore
from support import bags

from gaze_common.bags.clouds import read_bag_clouds
from gaze_common.bags.reader import Bag, is_bag, load_typestore
from gaze_common.bags.topics import find_camera_topic, find_info_topic, find_range_topic
from gaze_common.bags.writer import BagWriter
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.messages.fields import decode_camera_info
from gaze_common.messages.images import decode_depth, decode_image
from gaze_common.rotations import OPTICAL_TO_BODY, compute_head_rotation, make_pose_matrix

CAMERA = Camera.from_fov(4, 3, 1.0)
PIXELS = np.arange(12, dtype=np.uint8).reshape(3, 4)
DEPTH = np.full((3, 4), 1500, np.uint16)
MOUNT = make_pose_matrix(OPTICAL_TO_BODY, [0.1, 0, 0.5])
OBJECT = np.array([[2.0, 0.0, 0.5], [2.0, 0.3, 0.6]])
STORAGES = [("ROS1", c) for c in ("NONE", "BZ2", "LZ4")] + [("MCAP", "STORAGE")]
STORAGES += [(storage, c) for storage in ("MCAP", "SQLITE3") for c in ("NONE", "FILE", "MESSAGE")]


@pytest.mark.parametrize(("storage", "compression"), STORAGES)
def test_every_storage_gives_the_same_messages(tmp_path, storage, compression):
    records = [
        ("/camera_info", bags.make_camera_info(1, CAMERA)),
        *(("/image", bags.make_image(t, PIXELS + t)) for t in range(3)),
    ]
    (tmp_path / "a").mkdir()
    path = bags.write_bag(tmp_path / "a/run 1 ü", records, storage, compression)
    path = (tmp_path / "a").rename(tmp_path / "take #2? 5%41") / path.name
    assert is_bag(path)
    with Bag(path) as bag:
        assert bag.topics["/image"].count == 3
        assert decode_camera_info(bag.read_first_message("/camera_info")) == CAMERA
        assert [decode_image(message)[0, 0] for *_, message in bag.read_messages(["/image"])] == [0, 1, 2]
        assert list(bag.read_serialised([])) == []


def test_uri_characters_in_a_sqlite3_file_name(tmp_path):
    records = [("/image", bags.make_image(1, PIXELS))]
    with Bag((bags.write_bag(tmp_path / "a", records, "SQLITE3") / "a.db3").rename(tmp_path / "#1.db3")) as bag:
        assert bag.topics["/image"].count == 1
    compressed = bags.write_bag(tmp_path / "b", records, "SQLITE3", "FILE") / "b.db3.zstd"
    with Bag(compressed.rename(tmp_path / "#1.db3.zstd")) as bag:
        assert bag.topics["/image"].count == 1


def test_written_bags_have_version_8_metadata_survive_an_error_and_replace_nothing(tmp_path):
    data = load_typestore().serialize_cdr(bags.make_image(1, PIXELS), "sensor_msgs/msg/Image").tobytes()
    with pytest.raises(KeyboardInterrupt), BagWriter(tmp_path / "bag") as writer:
        writer.write("image", "sensor_msgs/msg/Image", 5, data, latched=True)
        raise KeyboardInterrupt
    metadata = yaml.safe_load((tmp_path / "bag/metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert isinstance(metadata["topics_with_message_count"][0]["topic_metadata"]["offered_qos_profiles"], str)
    with pytest.raises(GazeError, match="exists"):
        BagWriter(tmp_path / "bag")
    with Bag(tmp_path / "bag") as bag:
        assert list(bag.read_serialised(["/image"])) == [("/image", 5, data)]
        assert bag.topics["/image"].latched


def test_trailing_padding_is_accepted_but_truncation_is_not(tmp_path):
    data = load_typestore().serialize_cdr(bags.make_joint_state(1, [0.5, 0.25]), "sensor_msgs/msg/JointState").tobytes()
    with BagWriter(tmp_path / "bag") as writer:
        writer.write("long", "sensor_msgs/msg/JointState", 1, data + bytes(8))
        writer.write("short", "sensor_msgs/msg/JointState", 2, data[:-12])
    with Bag(tmp_path / "bag") as bag:
        assert bag.read_first_message("/long").position.tolist() == [0.5, 0.25]
        with pytest.raises(GazeError, match="/short: not a readable sensor_msgs/msg/JointState"):
            bag.read_first_message("/short")


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3"])
@pytest.mark.parametrize("content", [b"x", b"not a bag" * 20])
def test_files_of_another_format_are_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(GazeError, match=f"{name}: not a readable bag"):
        Bag(tmp_path / name)


def test_topics_are_found_or_listed(tmp_path):
    image = bags.make_image(1, PIXELS)
    records = [(topic, image) for topic in ("/cam/image_raw", "/reduced", "/edges")]
    records += [
        ("/cam/image_raw/compressed", bags.make_compressed_image(1, b"")),
        ("/depth", bags.make_image(1, DEPTH, "16UC1")),
    ]
    records += [(topic, bags.make_camera_info(1, CAMERA)) for topic in ("/cam/camera_info", "/depth/camera_info")]
    with Bag(bags.write_bag(tmp_path / "one", records)) as bag:
        assert (find_camera_topic(bag), find_range_topic(bag)) == ("/cam/image_raw", "/depth")
        assert find_info_topic(bag, "/cam/image_raw/compressed") == "/cam/camera_info"
        assert find_info_topic(bag, "/depth") == "/depth/camera_info"
    with Bag(bags.write_bag(tmp_path / "two", [*records, ("/rear", image)])) as bag:
        assert find_camera_topic(bag, "rear") == "/rear"
        with pytest.raises(GazeError, match=r"--image-topic: /cam/image_raw, /rear$"):
            find_camera_topic(bag)
        with pytest.raises(GazeError, match=r"no camera image topic named front; the bag has .*/rear"):
            find_camera_topic(bag, "front")


def compute_base_pose(stamp):
    return make_pose_matrix(compute_head_rotation(0.1 * stamp, 0), [0.2 * stamp, 0, 0])


def make_cloud_record(stamp, frame="camera"):
    sensor = compute_base_pose(stamp) @ MOUNT
    return "/points", bags.make_cloud(
        stamp, (OBJECT - sensor[:3, 3]) @ sensor[:3, :3] if frame == "camera" else OBJECT, frame
    )


STAMPS = (1.25, 2.1, 2.9)
TF = [("/tf", bags.make_tf_message(t, "/odom", "/base_link", compute_base_pose(t))) for t in np.arange(1, 3.1, 0.5)]
TF += [("/tf_static", bags.make_tf_message(0, "base_link", "camera", MOUNT))]
POSES = [("/sensor_pose", bags.make_pose_stamped(t, "table", compute_base_pose(t) @ MOUNT)) for t in STAMPS]


@pytest.mark.parametrize(("pose_records", "frame"), [(TF, "camera"), (POSES, "camera"), (POSES, "table")])
def test_scans_of_a_moving_sensor_coincide(tmp_path, pose_records, frame):
    goal = ("/next_view", bags.make_pose_stamped(1, "table", np.eye(4)))
    path = bags.write_bag(tmp_path / "bag", [*(make_cloud_record(t, frame) for t in STAMPS), *pose_records, goal])
    for stamp, cloud in zip(STAMPS, read_bag_clouds(path), strict=True):
        assert cloud.stamp == pytest.approx(stamp) and cloud.frame
        np.testing.assert_allclose(cloud.points, OBJECT, atol=1e-6)
        np.testing.assert_allclose(cloud.origin, (compute_base_pose(stamp) @ MOUNT)[:3, 3], atol=1e-9)


def test_scans_without_a_pose_are_never_combined(tmp_path, caplog):
    scans = [make_cloud_record(t) for t in (*STAMPS, 9.0)]
    assert len(list(read_bag_clouds(bags.write_bag(tmp_path / "none", scans)))) == 1
    assert len(list(read_bag_clouds(bags.write_bag(tmp_path / "late", scans + TF)))) == 3
    assert "only one scan" in caplog.text and "1 of 4 scans have no pose" in caplog.text
    assert "tf has no odom -> base_link near 9.000 s" in caplog.text
    with pytest.raises(GazeError, match="no link from odom to the tree of map"):
        list(read_bag_clouds(tmp_path / "late", frame="map"))


def test_a_hand_held_sensor_with_only_static_transforms_gives_one_scan(tmp_path):
    assert len(list(read_bag_clouds(bags.write_bag(tmp_path / "bag", [*map(make_cloud_record, STAMPS), TF[-1]])))) == 1


def test_an_unknown_frame_is_the_sensors_only_if_the_points_are_in_its_view(tmp_path):
    for frame, origin in (("camera", [0, 0, 0]), ("table", None)):
        (cloud,) = read_bag_clouds(bags.write_bag(tmp_path / frame, [make_cloud_record(1, frame)]))
        np.testing.assert_equal(cloud.origin, origin)


def test_depth_images_are_sampled_evenly_and_transformed(tmp_path):
    records = [("/depth", bags.make_image(1 + i / 10, DEPTH + 100 * i, "16UC1")) for i in range(10)]
    path = bags.write_bag(tmp_path / "bag", [*records, ("/depth/camera_info", bags.make_camera_info(1, CAMERA)), *TF])
    clouds = list(read_bag_clouds(path, frame="odom", max_scans=2))
    for cloud, stamp, depth in zip(clouds, (1.2, 1.7), (1.7, 2.2), strict=True):
        sensor = compute_base_pose(stamp) @ MOUNT
        np.testing.assert_allclose(cloud.points.mean(axis=0), sensor[:3] @ (0, 0, depth, 1), atol=1e-6)
        np.testing.assert_allclose(cloud.orientation, sensor[:3, :3], atol=1e-9)
        assert cloud.camera == CAMERA
    with pytest.raises(GazeError, match="look like millimetres"):
        list(
            read_bag_clouds(
                bags.write_bag(tmp_path / "mm", [("/depth", bags.make_image(1, DEPTH.astype("f4"), "32FC1"))])
            )
        )


def make_depth_records(depths, frame="camera"):
    records = [("/depth", bags.make_image(1 + index / 10, depth, "16UC1", frame)) for index, depth in enumerate(depths)]
    return [*records, ("/depth/camera_info", bags.make_camera_info(1, CAMERA))]


def test_broken_tf_chain_is_named(tmp_path, caplog):
    mount = ("/tf_static", bags.make_tf_message(0, "camera_link", "camera", MOUNT))
    read_bag_clouds(bags.write_bag(tmp_path / "bag", [*map(make_cloud_record, STAMPS), *TF[:-1], mount]))
    assert "tf has no link from camera_link to the tree of odom" in caplog.text


def test_blank_frames_and_saturated_pixels_are_skipped(tmp_path):
    saturated = np.where(PIXELS < 5, 65535, DEPTH).astype(np.uint16)
    path = bags.write_bag(tmp_path / "bag", make_depth_records([saturated, 0 * DEPTH, DEPTH, saturated]))
    assert read_bag_clouds(path)[0].points[:, 2].tolist() == [1.5] * 12
    path = bags.write_bag(tmp_path / "late", make_depth_records([DEPTH, 0 * DEPTH, saturated]))
    assert read_bag_clouds(path, max_scans=1)[0].points[:, 2].tolist() == [1.5] * 7


def test_depth_stamped_with_the_body_frame_equals_depth_in_the_optical_frame(tmp_path):
    body = make_pose_matrix(compute_head_rotation(0.3, -0.5), [0, 0, 1])
    clouds = []
    for frame, pose in (("rgbd_link", body), ("optical", body @ make_pose_matrix(OPTICAL_TO_BODY, [0, 0, 0]))):
        records = [*make_depth_records([DEPTH], frame), ("/tf_static", bags.make_tf_message(0, "world", frame, pose))]
        clouds += read_bag_clouds(bags.write_bag(tmp_path / frame, records))
    np.testing.assert_allclose(clouds[0].points, clouds[1].points, atol=1e-6)


def test_a_body_frame_that_faces_straight_down_is_recognised_by_its_optical_child(tmp_path):
    body, clouds = make_pose_matrix(compute_head_rotation(0.3, -np.pi / 2), [0, 0, 1.5]), []
    links = [("world", "wrist", body), ("wrist", "optical", make_pose_matrix(OPTICAL_TO_BODY, [0, 0, 0]))]
    for frame in ("wrist", "optical"):
        records = [*make_depth_records([DEPTH], frame), *(("/tf_static", bags.make_tf_message(0, *x)) for x in links)]
        clouds += read_bag_clouds(bags.write_bag(tmp_path / frame, records))
    np.testing.assert_allclose([cloud.points[:, 2] for cloud in clouds], 0, atol=1e-6)


def test_point_cloud_messages_are_in_metres_at_any_extent(tmp_path):
    points = np.random.default_rng(0).uniform(-70, 70, (100, 3)).astype(np.float32)
    (cloud,) = read_bag_clouds(bags.write_bag(tmp_path / "bag", [("/points", bags.make_cloud(1, points, "lidar"))]))
    np.testing.assert_allclose(cloud.points, points)


@pytest.mark.parametrize("unit", [None, 0.001, 0.0001])
def test_realsense_viewer_bag_gives_metres(tmp_path, unit):
    stream, store = "/device_0/sensor_0/Depth_0", load_typestore()
    info = replace(bags.make_camera_info(0, CAMERA), distortion_model="Brown Conrady")
    image = bags.make_image(1, np.full((3, 4), round(1.5 / (unit or 0.001)), np.uint16), "mono16")
    records = [("info/camera_info", info, b""), ("image/data", image, struct.pack("<f", unit) if unit else b"")]
    with rosbag1.Writer(tmp_path / "a.bag") as writer:
        for topic, message, suffix in records:
            name = message.__msgtype__
            connection = writer.add_connection(f"{stream}/{topic}", name, typestore=get_typestore(Stores.ROS1_NOETIC))
            writer.write(connection, 1, bytes(store.cdr_to_ros1(store.serialize_cdr(message, name), name)) + suffix)
    np.testing.assert_allclose(read_bag_clouds(tmp_path / "a.bag")[0].points[:, 2], [1.5] * 12, rtol=1e-6)


REAL_COUNTS = {"ait_images": 3, "alltypes_mcap": 188, "alltypes_sqlite3": 188, "capsicum_demo.bag": 843}
REAL_COUNTS |= {"cras_raw.bag": 4, "empty_sqlite3": 0, "joint_states_indexed.bag": 1598, "only_topics.mcap": 7}
REAL_COUNTS |= {"services_mcap": 10, "split_mcap": 6074, "zstd_mcap": 6}


@pytest.mark.parametrize("name", REAL_COUNTS)
def test_real_bags_give_every_message(public_data, name):
    with Bag(public_data / "bags" / name) as bag:
        assert sum(1 for _ in bag.read_serialised(bag.topics)) == REAL_COUNTS[name]


def test_real_depth_is_the_same_in_every_transport(public_data):
    depths = []
    for transport in ("raw", "compressed", "compressedDepth"):
        with Bag(public_data / f"bags/cras_{transport}.bag") as bag:
            depths.append(decode_depth(bag.read_first_message(find_range_topic(bag))))
    assert 0.3 < np.nanmedian(depths[0]) < 5
    np.testing.assert_array_equal(depths[1:], [depths[0]] * 2)


def test_real_clouds_and_truncated_images(public_data):
    assert [len(c.points) for c in read_bag_clouds(public_data / "bags/capsicum_demo.bag")] == [4791, 4793, 4792]
    with Bag(public_data / "bags/alltypes_mcap") as bag, pytest.raises(GazeError, match="does not fit in 30 bytes"):
        decode_image(bag.read_first_message("/test/sensor_msgs/image"))


def test_the_planners_recorded_outputs_are_no_candidates_for_range_data(tmp_path):
    outputs = ("models", "unmodelled_points", "grasp_details")
    records = [(f"/left/{topic}", bags.make_cloud(1, np.ones((3, 3)), "map")) for topic in outputs]
    with Bag(bags.write_bag(tmp_path / "bag", [*records, ("/depth", bags.make_image(1, DEPTH, "16UC1"))])) as bag:
        assert find_range_topic(bag) == "/depth"
