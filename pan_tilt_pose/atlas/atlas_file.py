"""The atlas file: YAML that names regions, their maps, and the paths between them."""

from itertools import pairwise
from pathlib import Path

import yaml

from gaze_common.errors import GazeError
from gaze_common.formats.reading import report_read_errors
from gaze_common.formats.yaml_nodes import get_entries, get_line_number, read_mapping

VERSION = 1
MAX_BYTES = 200_000
MAX_REGION_COUNT = 200


def read_atlas(path: Path) -> tuple[dict[str, Path], list[tuple[str, str]]]:
    """Returns each region's map file, and the pairs of regions that a path joins."""
    with report_read_errors(path, "atlas"):
        entries = read_mapping(path, MAX_BYTES)
        if (version := entries.get("version")) and _parse_scalar(version, "a version") != str(VERSION):
            raise GazeError(f"this is a version {version.value} atlas, not version {VERSION}; upgrade active_gaze")
        regions = get_entries(entries.get("regions"))
        if not regions:
            raise GazeError("an atlas needs `regions:`, followed by lines such as `  hall: hall.map`")
        if len(regions) > MAX_REGION_COUNT:
            raise GazeError(f"{len(regions)} regions are more than the limit of {MAX_REGION_COUNT}")
        for key, node in entries.items():
            if key not in ("version", "regions", "paths"):
                raise GazeError(
                    f"line {get_line_number(node)}: unknown key {key!r}; an atlas has version, regions and paths"
                )
        files = {name: _parse_map_path(name, node, path.parent) for name, node in regions.items()}
        paths = [_parse_path(node, files) for node in _parse_sequence(entries["paths"])] if "paths" in entries else []
    return files, [pair for names in paths for pair in pairwise(names)]


def _parse_map_path(name: str, node: yaml.Node, directory: Path) -> Path:
    if not name:
        raise GazeError(f"line {get_line_number(node)}: a region needs a name")
    file = directory / Path(_parse_scalar(node, f"the map file of {name}")).expanduser()
    if not file.is_file():
        raise GazeError(f"line {get_line_number(node)}: there is no map {file} for {name}")
    return file


def _parse_path(node: yaml.Node, regions: dict[str, Path]) -> list[str]:
    names = [_parse_scalar(name, "the name of a region") for name in _parse_sequence(node)]
    if len(names) < 2:
        raise GazeError(f"line {get_line_number(node)}: a path joins two regions or more, as in `- [hall, lab]`")
    for name in names:
        if name not in regions:
            raise GazeError(f"line {get_line_number(node)}: {name!r} is no region; there are {', '.join(regions)}")
    return names


def _parse_sequence(node: yaml.Node) -> list[yaml.Node]:
    if node.value and not isinstance(node, yaml.SequenceNode):
        raise GazeError(f"line {get_line_number(node)}: each path is a list on its own line, as in `- [hall, lab]`")
    return list(node.value)


def _parse_scalar(node: yaml.Node, description: str) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value:
        raise GazeError(f"line {get_line_number(node)}: expected {description}")
    return str(node.value)
