"""Reads an MCAP file without its index: one that is unclosed, or that rosbags refuses for its profile or schemas."""

import io
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from rosbags.interfaces import Connection, ConnectionExtRosbag2
from rosbags.rosbag2.storage_mcap import get_msgdef, get_qos, read_bytes, read_string

from gaze_common.formats.compression import decompress_prefix
from gaze_common.limits import check_chunk_size

MAGIC = b"\x89MCAP0\r\n"
SCHEMA, CHANNEL, MESSAGE, CHUNK, DATA_END = 0x03, 0x04, 0x05, 0x06, 0x0F  # opcodes
RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
MESSAGE_HEADER = struct.Struct("<H4xQ8x")  # channel id, log time
CHUNK_HEADER = struct.Struct("<16xQ4xI")  # uncompressed size, length of the codec's name


class SequentialMcapReader:
    """The interface of rosbags' storage readers, for every complete message in file order."""

    def __init__(self, path: Path) -> None:
        self.path, self._size = path, path.stat().st_size  # fixed, since a recorder may still be appending
        self.connections: list[Connection] = []
        self.is_complete = False  # whether the records reach the end of the data section

    def open(self) -> None:
        type_names, connections, counts = {}, {}, Counter[int]()
        for opcode, body in self._read_records():
            identifier = int.from_bytes(body[:2], "little")
            if opcode == MESSAGE:
                counts[identifier] += 1
            elif opcode == DATA_END:
                self.is_complete = True
            elif opcode == SCHEMA:
                type_names[identifier] = read_string(io.BytesIO(body[2:]))
            elif opcode == CHANNEL:
                fields, type_name = io.BytesIO(body[4:]), type_names.get(int.from_bytes(body[2:4], "little"), "")
                topic = read_string(fields)
                extension = ConnectionExtRosbag2(read_string(fields), get_qos(read_bytes(fields)))
                connections[identifier] = Connection(
                    identifier, topic, type_name, get_msgdef(None), "", 0, extension, self
                )
        self.connections = [connection._replace(msgcount=counts[connection.id]) for connection in connections.values()]

    def close(self) -> None:
        """Each pass opens and closes the file itself."""

    def messages(self, connections: Collection[Connection]) -> Iterator[tuple[Connection, int, bytes]]:
        selected = {connection.id: connection for connection in connections}
        for opcode, body in self._read_records():
            if opcode == MESSAGE:
                identifier, time_ns = MESSAGE_HEADER.unpack_from(body)
                if identifier in selected:
                    yield selected[identifier], time_ns, body[MESSAGE_HEADER.size :]

    def _read_records(self) -> Iterator[tuple[int, bytes]]:
        with self.path.open("rb") as stream:
            if not MAGIC.startswith(stream.read(len(MAGIC))):  # a recorder that was just started leaves an empty file
                raise ValueError("it does not start with MCAP's magic bytes")
            for opcode, body in _split_records(stream, self._size):
                if opcode == CHUNK:
                    records = _unpack_chunk(body)
                    yield from _split_records(io.BytesIO(records), len(records))
                else:
                    yield opcode, body


def _split_records(stream: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Yields the opcode and body of each complete record, and of a truncated chunk, which may hold complete ones."""
    while stream.tell() + RECORD_HEADER.size <= size:
        opcode, length = RECORD_HEADER.unpack(stream.read(RECORD_HEADER.size))
        available = min(length, size - stream.tell())
        if opcode == 0 or (available < length and opcode != CHUNK):  # a power loss can leave zeros
            return
        check_chunk_size(available)
        yield opcode, stream.read(available)
        if opcode == DATA_END:
            return


def _unpack_chunk(body: bytes) -> bytes:
    if len(body) < CHUNK_HEADER.size:
        return b""
    size, name_length = CHUNK_HEADER.unpack_from(body)
    check_chunk_size(size)
    name_end = CHUNK_HEADER.size + name_length
    codec, records = body[CHUNK_HEADER.size : name_end].decode(), body[name_end + 8 :]
    return decompress_prefix(records, codec, size + 1) if codec and records else records
