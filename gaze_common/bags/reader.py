"""Streams any bag as ROS 2 messages."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from gaze_common.bags.realsense import standardise_image
from gaze_common.errors import GazeError
from gaze_common.formats.compression import ZSTD_MAGIC, decompress_prefix
from gaze_common.formats.reading import report_read_errors
from gaze_common.limits import MAX_CHUNK_BYTES

STORAGE_SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
RENAMED_TYPES = {"tf/msg/tfMessage": "tf2_msgs/msg/TFMessage"}


@dataclass(frozen=True)
class Topic:
    name: str  # starts with a slash, even where the bag's does not
    type: str  # as in sensor_msgs/msg/Image
    count: int
    latched: bool


def is_bag(path: str | Path) -> bool:
    """Whether `path` is a bag's file or directory, by name alone."""
    path = Path(path)
    files = path.iterdir() if path.is_dir() else [path]
    return any(file.name == "metadata.yaml" or file.name.endswith(STORAGE_SUFFIXES) for file in files)


def make_absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")


@cache
def load_typestore() -> Any:
    """Returns the standard message types.

    Those read here have the same layout in every distribution, so a bag's own definitions are not needed: older bags
    have none, and one malformed definition on another topic would make the whole bag unreadable.
    """
    from rosbags.typesys import Stores, get_typestore  # slow to import

    return get_typestore(Stores.ROS2_JAZZY)


class Bag:
    """A bag's directory, or one ROS 1, MCAP or sqlite3 file. Use it in a `with` statement."""

    def __init__(self, path: str | Path) -> None:
        from gaze_common.bags.storage import list_storage_files, open_storage_file  # rosbags is slow to import

        self.path = Path(path).parent if Path(path).name == "metadata.yaml" else Path(path)
        self.topics: dict[str, Topic] = {}
        with report_read_errors(path, "bag"), ExitStack() as resources:
            self.path.stat()
            files = list_storage_files(self.path) if self.path.is_dir() else [self.path]
            self._readers = [open_storage_file(file, resources) for file in files]
            for connection in (connection for reader in self._readers for connection in reader.connections):
                name = make_absolute(connection.topic)  # a topic has a connection per file, and maybe per publisher
                count = connection.msgcount + (self.topics[name].count if name in self.topics else 0)
                self.topics[name] = Topic(name, _get_type_name(connection), count, _is_latched(connection))
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def read_serialised(self, topics: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        """Yields the topic, log time in nanoseconds and CDR bytes of each message on `topics`, in recorded order."""
        with report_read_errors(self.path, "bag"):
            for reader in self._readers:
                selected = [each for each in reader.connections if make_absolute(each.topic) in topics]
                for connection, time_ns, data in reader.messages(selected) if selected else ():
                    yield make_absolute(connection.topic), time_ns, self._convert_to_cdr(connection, data)

    def read_messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        """As `read_serialised`, with the messages deserialised."""
        for topic, time_ns, data in self.read_serialised(topics):
            yield topic, time_ns, self.deserialise_message(topic, data)

    def deserialise_message(self, topic: str, data: bytes) -> Any:
        type_name = repr(self.topics[topic].type[:80])[1:-1]  # a damaged name may hold line breaks
        with report_read_errors(f"{self.path}: {topic}", f"{type_name} message"):
            # Typestore.deserialize_cdr would refuse the padding that rclpy leaves after some messages.
            definition = load_typestore().get_msgdef(self.topics[topic].type)
            decode = definition.deserialize_cdr_le if data[1] else definition.deserialize_cdr_be
            return decode(memoryview(data)[4:], 0, definition.cls, load_typestore())[0]

    def read_first_message(self, topic: str) -> Any:
        """Returns the first message on `topic`."""
        for _, _, message in self.read_messages([topic]):
            return message
        raise GazeError(f"{self.path}: {topic} has no messages")

    def _convert_to_cdr(self, connection: Any, data: bytes) -> bytes:
        if getattr(connection.ext, "serialization_format", "ros1") != "ros1":  # MCAP may hold either
            # No CDR header equals ZSTD_MAGIC, so compression by message needs no metadata.
            return decompress_prefix(data, "zstd", MAX_CHUNK_BYTES) if data[:4] == ZSTD_MAGIC else data
        type_name = _get_type_name(connection)
        standard = standardise_image(data) if type_name == "sensor_msgs/msg/Image" else data
        return bytes(load_typestore().ros1_to_cdr(standard, type_name))


def _get_type_name(connection: Any) -> str:
    name = str(connection.msgtype)
    name = name.replace("/", "/msg/") if name.count("/") == 1 else name  # ROS 1's spelling
    return RENAMED_TYPES.get(name, name)


def _is_latched(connection: Any) -> bool:
    profiles = getattr(connection.ext, "offered_qos_profiles", ())
    is_transient_local = any(profile.durability.name == "TRANSIENT_LOCAL" for profile in profiles)
    return is_transient_local or bool(getattr(connection.ext, "latching", 0))
