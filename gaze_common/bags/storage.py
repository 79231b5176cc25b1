"""Finds and opens the storage files of a bag. Topics and counts come from the files, never from metadata.yaml."""

import logging
import re
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from rosbags import rosbag1
from rosbags.rosbag2 import Reader

from gaze_common.bags.reader import STORAGE_SUFFIXES
from gaze_common.bags.sequential_mcap import SequentialMcapReader
from gaze_common.bags.sqlite import SqliteReader
from gaze_common.errors import GazeError
from gaze_common.formats.compression import zstd
from gaze_common.formats.yaml_nodes import get_entries, read_mapping
from gaze_common.limits import MAX_METADATA_BYTES, check_chunk_size

FILE_NAME = re.compile(r"(?P<stem>.*?)(_(?P<index>\d+))?(?P<suffix>\.mcap|\.db3|\.bag)(\.zstd|\.active)?")
ROS1_DATE = re.compile(r"\d{4}(-\d\d){5}$")  # `rosbag record --split` names each file by the time at which it began

logger = logging.getLogger(__name__)


def list_storage_files(directory: Path) -> list[Path]:
    """Returns the files that metadata.yaml lists or, if that is absent or damaged, the splits of the one recording."""
    listed = []
    with suppress(FileNotFoundError, GazeError, KeyError):
        metadata = read_mapping(directory / "metadata.yaml", MAX_METADATA_BYTES)["rosbag2_bagfile_information"]
        listed = [directory / Path(node.value).name for node in get_entries(metadata)["relative_file_paths"].value]
    if not listed:
        return _list_splits(directory)
    if not (missing := [path for path in listed if not path.exists()]):
        return listed
    with suppress(GazeError):
        if len(splits := _list_splits(directory)) == len(listed):  # the files were renamed or decompressed
            return splits
    raise GazeError(f"{missing[0].name} is listed in metadata.yaml but missing; restore it, or remove metadata.yaml")


def _list_splits(directory: Path) -> list[Path]:
    """Skips hidden files, such as macOS's `._` companions, and the backups of `rosbag reindex`."""
    paths = (path for path in sorted(directory.iterdir()) if not re.search(r"^\.|\.orig\.bag$", path.name))
    matches = [match for path in paths if (match := FILE_NAME.fullmatch(path.name))]
    if not matches:
        raise GazeError("the directory holds no bag")
    recordings = {(ROS1_DATE.sub("", match["stem"]), match["suffix"]) for match in matches}
    files = {(match["stem"], match["index"]) for match in matches}
    if len(recordings) > 1 or len({index for _, index in files}) < len(files):
        names = [match[0] for match in matches[:5]]
        raise GazeError(f"no metadata.yaml, and files of several recordings; name one file: {', '.join(names)}")
    # Reversed, so that a split whose compression was interrupted is read from its uncompressed file.
    splits = {int(match["index"] or -1): directory / match[0] for match in reversed(matches)}
    return [splits[index] for index in sorted(splits)]


def open_storage_file(path: Path, resources: ExitStack) -> Any:
    """Returns an open reader with the interface of rosbags, which `resources` closes."""
    if path.suffix in (".bag", ".active"):
        try:
            return resources.enter_context(rosbag1.Reader(path))
        except rosbag1.ReaderError as error:
            if "index" not in str(error):
                raise
            raise GazeError(f"{path.name} is unclosed or truncated; run `rosbag reindex` on it") from error
    if path.suffix == ".zstd":
        unpacked = Path(resources.enter_context(tempfile.TemporaryDirectory()), path.stem)
        with zstd.open(path) as source, unpacked.open("wb") as target, suppress(EOFError):  # truncated
            while block := source.read1():
                target.write(block)
        path = unpacked
    if path.suffix == ".mcap":
        return _open_mcap(path, resources)
    if path.suffix != ".db3":
        raise GazeError(f"a bag is a directory, or a file whose name ends in one of {', '.join(STORAGE_SUFFIXES)}")
    reader = resources.enter_context(closing(SqliteReader(path)))
    reader.open()
    return reader


def _open_mcap(path: Path, resources: ExitStack) -> Any:
    """Prefers the index, with which a pass skips the chunks of other topics."""
    chunks = []
    with suppress(Exception):  # rosbags raises errors of every type on a damaged index or a foreign schema
        indexed: Any = resources.enter_context(Reader(path))
        chunks = indexed.storage.chunks
    if any(chunk.message_index_offsets for chunk in chunks):
        check_chunk_size(max(chunk.uncompressed_size for chunk in chunks))
        return indexed
    reader = SequentialMcapReader(path)
    reader.open()
    if not reader.is_complete and (message_count := sum(connection.msgcount for connection in reader.connections)):
        logger.warning("%s is unclosed or truncated; reading its %d complete messages", path.name, message_count)
    return reader
