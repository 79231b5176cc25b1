"""Bags that are truncated, split or lack their metadata, and writes to a full disk."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from mcap.writer import IndexType, Writer
from rosbags import rosbag2
from support import bags

from gaze_common.bags.reader import Bag, is_bag, load_typestore
from gaze_common.bags.writer import BagWriter
from gaze_common.errors import GazeError

IMAGE_TYPE = "sensor_msgs/msg/Image"
IMAGES = [bags.make_image(index, np.full((3, 4), index, np.uint8)) for index in range(12)]
RECORDS = [("/image", image) for image in IMAGES]
PAYLOADS = [load_typestore().serialize_cdr(image, IMAGE_TYPE).tobytes() for image in IMAGES]


def read_payloads(path):
    with Bag(path) as bag:
        payloads = [bytes(data) for *_, data in bag.read_serialised(["/image"])]
        assert sum(topic.count for topic in bag.topics.values()) == len(payloads)
        return payloads


@pytest.mark.parametrize("has_metadata", [True, False])
def test_truncated_mcap_gives_exactly_its_complete_messages(tmp_path, has_metadata):
    with BagWriter(tmp_path / "bag") as writer:
        for index, payload in enumerate(PAYLOADS):
            writer.write("image", IMAGE_TYPE, index, payload)
            if index % 5 == 0:
                writer.flush()
    if not has_metadata:
        (tmp_path / "bag/metadata.yaml").unlink()
    content = (path := tmp_path / "bag/bag_0.mcap").read_bytes()
    for size in range(0, len(content), 53):
        path.write_bytes(content[:size])
        assert read_payloads(path.parent) == [payload for payload in PAYLOADS if payload in content[:size]]


def test_compressed_chunks_are_read_without_the_index(tmp_path):
    path = bags.write_bag(tmp_path / "bag", RECORDS, "MCAP", "STORAGE") / "bag.mcap"
    path.write_bytes(path.read_bytes()[:-50])
    assert read_payloads(path) == PAYLOADS


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("compression", ["NONE", "FILE", "MESSAGE"])
def test_split_bag_is_read_in_order_without_metadata_and_file_by_file(tmp_path, storage, compression):
    (directory := tmp_path / "split").mkdir()
    for index, record in enumerate(RECORDS):
        (path,) = bags.write_bag(tmp_path / f"run_{index}", [record], storage, compression).glob("run*")
        path = path.rename(directory / path.name)
    assert is_bag(directory) and read_payloads(directory) == PAYLOADS
    assert is_bag(path) and read_payloads(path) == PAYLOADS[-1:]
    (directory / "metadata.yaml").touch()
    assert read_payloads(directory) == PAYLOADS
    shutil.copy(path, directory / f"other_{path.name}")
    with pytest.raises(GazeError, match="several recordings"):
        Bag(directory)


def test_reindexed_metadata_is_accepted_but_a_missing_file_is_not(tmp_path):
    metadata = bags.write_bag(tmp_path / "bag", RECORDS) / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace("storage_identifier: mcap", 'storage_identifier: ""'))
    assert read_payloads(metadata) == PAYLOADS
    (tmp_path / "bag/bag.mcap").unlink()
    with pytest.raises(GazeError, match=r"bag\.mcap is listed in metadata\.yaml but missing"):
        Bag(metadata)


def test_bag_is_closed_with_its_index_before_the_disk_is_full(tmp_path, monkeypatch):
    def get_usage(directory):
        return SimpleNamespace(total=2 * 10**6, free=2 * 10**6 - (directory / "bag_0.mcap").stat().st_size)

    monkeypatch.setattr(shutil, "disk_usage", get_usage)
    with BagWriter(tmp_path / "bag") as writer, pytest.raises(GazeError, match="No space left"):
        for index in range(1000):
            writer.write("image", IMAGE_TYPE, index, bytes(10_000))
            writer.flush()
    with rosbag2.Reader(tmp_path / "bag") as reader:
        assert len(list(reader.messages())) == index > 100
    assert get_usage(tmp_path / "bag").free > 0


def test_split_ros1_bag_is_read_in_order_but_two_recordings_are_not_joined(tmp_path):
    bags.write_bag(tmp_path / "run_2024-05-01-10-00-00_9", RECORDS[:5], "ROS1")
    bags.write_bag(tmp_path / "run_2024-05-01-10-01-00_10", RECORDS[5:], "ROS1")
    assert read_payloads(tmp_path) == PAYLOADS
    bags.write_bag(tmp_path / "run_2024-05-02-08-00-00_9", RECORDS, "ROS1")
    with pytest.raises(GazeError, match="several recordings"):
        read_payloads(tmp_path)


def test_ros1_bag_of_a_killed_recorder_is_read_once_reindexed(tmp_path):
    path = bags.write_bag(tmp_path / "run", RECORDS, "ROS1").rename(tmp_path / "run.bag.active")
    (tmp_path / "run.orig.bag").write_bytes(content := path.read_bytes())
    assert is_bag(path) and read_payloads(path) == read_payloads(tmp_path) == PAYLOADS
    offset = content.index(b"index_pos=") + 10
    path.write_bytes(content[:offset] + bytes(8) + content[offset + 8 :])
    with pytest.raises(GazeError, match=r"run\.bag\.active is unclosed or truncated; run `rosbag reindex`"):
        Bag(tmp_path)


def test_renamed_files_are_found_and_hidden_files_are_skipped(tmp_path):
    directory = bags.write_bag(tmp_path / "bag", RECORDS)
    (directory / "bag.mcap").rename(directory / "kitchen_0.mcap")
    (directory / "._kitchen_0.mcap").write_bytes(b"\0\5\x16\7")
    assert read_payloads(directory) == PAYLOADS


def test_sqlite3_messages_in_the_write_ahead_log_are_read_and_no_file_changes(tmp_path):
    directory = bags.write_bag(tmp_path / "bag", RECORDS[:5], "SQLITE3")
    with closing(sqlite3.connect(directory / "bag.db3", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("UPDATE message_definitions SET encoding='unknown'")  # rosbag2 found no definition
        rows = [(10**9 + index, payload) for index, payload in enumerate(PAYLOADS[5:])]
        database.executemany("INSERT INTO messages(topic_id, timestamp, data) VALUES (1, ?, ?)", rows)
        killed = shutil.copytree(directory, tmp_path / "killed")
    for path in (killed, directory):
        contents = {file: file.read_bytes() for file in path.iterdir() if file.suffix != ".db3-shm"}
        assert read_payloads(path) == PAYLOADS
        assert {file: file.read_bytes() for file in path.iterdir() if file.suffix != ".db3-shm"} == contents


@pytest.mark.parametrize(
    ("profile", "other_encoding", "options"),
    [
        ("ros1", "ros1msg", {}),  # as `mcap convert` writes a ROS 1 bag
        ("", "jsonschema", {}),
        ("ros2", "unknown", {}),
        ("ros2", "ros2msg", {"index_types": IndexType.CHUNK}),
        ("ros2", "ros2msg", {"use_chunking": False}),
    ],
)
def test_mcap_files_of_other_tools_and_settings(tmp_path, caplog, profile, other_encoding, options):
    is_ros1 = profile == "ros1"
    with (tmp_path / "a.mcap").open("wb") as stream:
        writer = Writer(stream, **options)
        writer.start(profile)
        writer.register_channel("/other", "json", writer.register_schema("Other", other_encoding, b"{}"))
        schema = writer.register_schema("sensor_msgs/Image" if is_ros1 else IMAGE_TYPE, "ros2msg", b"")
        channel = writer.register_channel("/image", "ros1" if is_ros1 else "cdr", schema)
        for index, payload in enumerate(PAYLOADS):
            data = bytes(load_typestore().cdr_to_ros1(payload, IMAGE_TYPE)) if is_ros1 else payload
            writer.add_message(channel, index, data, index)
        writer.finish()
    assert read_payloads(tmp_path / "a.mcap") == PAYLOADS and not caplog.records
