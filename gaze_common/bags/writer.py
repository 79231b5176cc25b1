"""Writes ROS 2 bags."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

from rosbags.interfaces import Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer, WriterError

from gaze_common.bags.reader import load_typestore, make_absolute
from gaze_common.errors import GazeError
from gaze_common.outputs import report_write_errors

METADATA_VERSION: Literal[8] = 8  # readable by more tools than version 9
RESERVED_BYTES = 500_000  # of free space, for the message definitions and metadata.yaml
RECORD_OVERHEAD = 80  # bytes, at most, to frame and index a message or a chunk
UNSET = QosTime(0, 0)
LATCHED = Qos(
    history=QosHistory.KEEP_LAST,
    depth=1,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=UNSET,
    lifespan=UNSET,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=UNSET,
    avoid_ros_namespace_conventions=False,
)


class BagWriter:
    """A new MCAP bag in the directory `path`, which must not exist. Flushed messages survive any error or kill."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._connections: dict[str, Any] = {}
        self._unchecked_bytes = 0
        with report_write_errors(self.path):
            try:
                self._writer: Any = Writer(self.path, version=METADATA_VERSION, storage_plugin=StoragePlugin.MCAP)
                self._writer.open()
            except WriterError as error:
                raise GazeError(f"cannot write the bag: {error}") from error
        with self._access_storage() as storage:  # `ros2 bag reindex` finds only numbered files
            storage.path = storage.path.rename(self.path / f"{self.path.name}_0.mcap")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return self._writer.storage is not None

    def write(self, topic: str, message_type: str, time_ns: int, data: bytes, latched: bool = False) -> None:
        """Adds a CDR-serialised message of a standard type, such as sensor_msgs/msg/Image."""
        with self._access_storage() as storage:
            self._check_free_space(storage, len(data))
            if topic not in self._connections:
                profiles = [LATCHED] if latched else []
                self._connections[topic] = self._writer.add_connection(
                    make_absolute(topic), message_type, typestore=load_typestore(), offered_qos_profiles=profiles
                )
            self._writer.write(self._connections[topic], time_ns, data)

    def flush(self) -> None:
        """Passes every message so far to the operating system. rosbags would buffer up to a megabyte."""
        with self._access_storage() as storage:
            if storage.chunk.bio.tell():
                storage.close_chunk()
            storage.bio.flush()

    def close(self) -> None:
        if self.is_open:
            with self._access_storage():
                self._writer.close()

    def _check_free_space(self, storage: Any, message_bytes: int) -> None:
        """Closes the bag while its index and metadata.yaml still fit on the disk."""
        self._unchecked_bytes += message_bytes + RECORD_OVERHEAD
        if self._unchecked_bytes < RESERVED_BYTES / 4:
            return
        self._unchecked_bytes, usage = 0, shutil.disk_usage(self.path)
        index_bytes = len(storage.chunks) * (RECORD_OVERHEAD + 10 * len(self._connections))
        required = message_bytes + 2 * storage.chunk.bio.tell() + index_bytes + RESERVED_BYTES
        if usage.total and usage.free < required:  # some network file systems report no size
            self._writer.close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @contextmanager
    def _access_storage(self) -> Iterator[Any]:
        """After a failed write the file is abandoned, since anything appended would follow a partial record."""
        if not self.is_open:
            raise GazeError(f"cannot write {self.path}: the bag is closed")
        try:
            yield self._writer.storage
        except OSError as error:
            with suppress(OSError):
                self._writer.abort()
            raise GazeError(f"cannot write {self.path}: {error.strerror}; the earlier messages are kept") from error
