"""YAML as nodes, which record their line, ignore tags, and leave values such as `1e-3`, `010` and `no` as text."""

from itertools import chain
from pathlib import Path

import yaml

from gaze_common.errors import GazeError
from gaze_common.formats.reading import read_lines


def read_mapping(path: str | Path, max_bytes: int) -> dict[str, yaml.Node]:
    """Returns the top-level entries of a file of at most `max_bytes`, also with its aliases expanded."""
    # YAML forbids both OpenCV's first line, "%YAML:1.0", and the tabs and no-break spaces of edited or pasted files.
    lines = (line.expandtabs(2).replace("\N{NO-BREAK SPACE}", " ") for line in read_lines(path, max_bytes))
    try:
        root = yaml.compose("\n".join("" if line.startswith("%") else line for line in lines), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise GazeError(f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {error.problem}") from error
    pending, size = [root] if root else [], 0
    while pending:
        node = pending.pop()
        size += len(node.value)
        if size > max_bytes:
            raise GazeError(f"the YAML aliases expand to more than the limit of {max_bytes:,} bytes")
        if isinstance(node, yaml.CollectionNode):
            pending.extend(chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value)
    return get_entries(root)


def get_entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    """Returns a mapping's values by key; empty for any other node."""
    entries: dict[str, yaml.Node] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value in entries:
            raise GazeError(f"line {get_line_number(key)}: {key.value} is given twice")
        entries[key.value] = value
    return entries


def get_line_number(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
