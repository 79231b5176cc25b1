"""Reads rosbag2's sqlite3 files. rosbags ignores a write-ahead log, and refuses a file with an undefined type."""

import sqlite3
from collections.abc import Collection, Iterator
from pathlib import Path

from rosbags.interfaces import Connection, ConnectionExtRosbag2
from rosbags.rosbag2.metadata import parse_qos
from rosbags.rosbag2.storage_mcap import get_msgdef


class SqliteReader:
    """The interface of rosbags' storage readers."""

    def __init__(self, path: Path) -> None:
        # A killed or running recorder has its last messages in the log. Without `immutable`, SQLite would create one.
        has_log = Path(f"{path.resolve()}-wal").exists()
        uri = f"{path.resolve().as_uri()}?mode=ro&immutable={int(not has_log)}"
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self.connections: list[Connection] = []

    def open(self) -> None:
        self._database.execute("BEGIN")  # one snapshot for every pass, since a recorder may still be appending
        counts = dict(self._database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
        topics = self._database.execute("SELECT * FROM topics")  # old files have no column of QoS profiles
        for row in topics:
            topic = dict(sqlite3.Row(topics, row))
            extension = ConnectionExtRosbag2("cdr", parse_qos(topic.get("offered_qos_profiles", "")))
            name, type_name, count = str(topic["name"]), str(topic["type"]), counts.get(topic["id"], 0)
            self.connections.append(
                Connection(topic["id"], name, type_name, get_msgdef(None), "", count, extension, self)
            )

    def close(self) -> None:
        self._database.close()

    def messages(self, connections: Collection[Connection]) -> Iterator[tuple[Connection, int, bytes]]:
        selected = {connection.id: connection for connection in connections}
        placeholders = ",".join("?" * len(selected))
        query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({placeholders}) ORDER BY timestamp"
        for identifier, time_ns, data in self._database.execute(query, list(selected)):
            yield selected[identifier], time_ns, data
