"""Finds a bag's topics when they are unambiguous, and lists the candidates when they are not."""

import posixpath
from collections.abc import Collection, Sequence

from gaze_common.bags.reader import Bag, make_absolute
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.reading import report_read_errors
from gaze_common.messages.fields import decode_camera_info, is_rectified
from gaze_common.messages.images import DEPTH_ENCODINGS, get_encoding
from gaze_common.messages.transports import TRANSPORTS, strip_transport

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
OUTPUT_TOPICS = (  # typed like sensor data
    *("/features", "/reduced", "/edges", "/belief"),
    *("/improvement", "/models", "/unmodelled_points", "/grasp_details"),
)


def list_topics(bag: Bag, types: Collection[str]) -> list[str]:
    """Returns the topics of these types that have messages."""
    return sorted(topic.name for topic in bag.topics.values() if topic.type in types and topic.count)


def select_topic(bag: Bag, kind: str, option: str, candidates: Sequence[str], name: str | None = None) -> str:
    """Returns the topic `name`, which must be among `candidates`; without one, the only candidate."""
    matches = [topic for topic in candidates if name is None or topic == make_absolute(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise GazeError(f"{bag.path}: several {kind} topics; choose one with {option}: {format_names(matches)}")
    available = candidates or sorted(topic.name for topic in bag.topics.values() if topic.count)
    found = f"the bag has {format_names(available)}" if available else "the bag is empty"
    raise GazeError(f"{bag.path}: no {kind} topic{f' named {name}' if name else ''}; {found}")


def format_names(names: Sequence[str], max_count: int = 20) -> str:
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")


def find_camera_topic(bag: Bag, name: str | None = None) -> str:
    """Returns the topic of a camera's images, raw or compressed."""
    topics = list_topics(bag, IMAGE_TYPES)
    if name is None:
        topics = [topic for topic in _select_sensor_topics(topics) if not _is_depth(bag, topic)]
    return select_topic(bag, "camera image", "--image-topic", topics, name)


def find_range_topic(bag: Bag, name: str | None = None) -> str:
    """Returns the topic of a range sensor's clouds or depth images."""
    topics = list_topics(bag, (CLOUD_TYPE, *IMAGE_TYPES))
    if name is None:
        topics = [
            topic
            for topic in _select_sensor_topics(topics)
            if bag.topics[topic].type == CLOUD_TYPE or _is_depth(bag, topic)
        ]
    return select_topic(bag, "point cloud or depth", "--topic", topics, name)


def find_info_topic(bag: Bag, image_topic: str) -> str | None:
    """Returns the CameraInfo topic below or beside an image topic."""
    base_topic, info_topics = strip_transport(image_topic), list_topics(bag, [CAMERA_INFO_TYPE])
    names = ("camera_info", "../camera_info", "../../info/camera_info")  # the last is the RealSense SDK's
    candidates = (posixpath.normpath(posixpath.join(base_topic, name)) for name in names)
    return next((topic for topic in candidates if topic in info_topics), None)


def read_camera(bag: Bag, image_topic: str, width: int, height: int) -> Camera | None:
    """Returns the calibration recorded for the images on a topic, if there is one."""
    topic = find_info_topic(bag, image_topic)
    if topic is None:
        return None
    info = bag.read_first_message(topic)
    with report_read_errors(f"{bag.path}: {topic}", "calibration"):
        camera = decode_camera_info(info, is_rectified(image_topic))
        return camera and camera.match_image_size(width, height)


def _select_sensor_topics(topics: list[str]) -> list[str]:
    """Excludes the outputs of this package's nodes, and compressed copies of raw streams."""
    copies = {topic + transport for topic in topics for transport in TRANSPORTS}
    return [topic for topic in topics if topic not in copies and not strip_transport(topic).endswith(OUTPUT_TOPICS)]


def _is_depth(bag: Bag, topic: str) -> bool:
    encoding = get_encoding(bag.read_first_message(topic))
    return encoding in DEPTH_ENCODINGS or (encoding == "mono16" and "depth" in topic.lower())
