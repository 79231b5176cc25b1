"""The entries of a calibration file as YAML nodes, from YAML, OpenCV's XML, or the INI of older ROS tools."""

from pathlib import Path

import yaml
from bs4 import BeautifulSoup

from gaze_common.errors import GazeError
from gaze_common.formats.reading import read_lines
from gaze_common.formats.yaml_nodes import read_mapping
from gaze_common.limits import MAX_CALIBRATION_BYTES

INI_KEYS = {
    "width": "image_width",
    "height": "image_height",
    "camera matrix": "camera_matrix",
    "distortion": "distortion_coefficients",
}
KEY_ALIASES = {  # of opencv_interactive-calibration, and OpenCV's names for the arguments
    "cameramatrix": "camera_matrix",
    **dict.fromkeys(("dist_coeffs", "distcoeffs"), "distortion_coefficients"),
}


def read_entries(path: Path) -> dict[str, yaml.Node]:
    """Returns the entries by lower-case key."""
    lines = read_lines(path, MAX_CALIBRATION_BYTES)
    if path.suffix.lower() == ".xml":
        entries = _parse_xml(lines)
    elif "[image]" in (line.strip().lower() for line in lines):
        entries = _parse_ini(lines)
    else:
        entries = read_mapping(path, MAX_CALIBRATION_BYTES)
    return {KEY_ALIASES.get(key.lower(), key.lower()): node for key, node in entries.items()}


def _parse_xml(lines: list[str]) -> dict[str, yaml.Node]:
    """html.parser records line numbers, lowers the case of tags, and expands no declared entities."""
    entries: dict[str, yaml.Node] = {}
    body = "\n".join(lines).replace("<?xml", "<?", 1)  # bs4 would recommend lxml
    for element in BeautifulSoup(body, "html.parser").select("opencv_storage > *"):
        text = (element.find("data") or element).get_text()
        _add_entry(entries, element.name, (element.sourceline or 1) - 1, text.split())
    return entries


def _parse_ini(lines: list[str]) -> dict[str, yaml.Node]:
    """Each key has a line of its own, and its numbers follow on the next lines."""
    blocks: list[tuple[str, int, list[str]]] = [("", 0, [])]
    for index, line in enumerate(lines):
        if (text := " ".join(line.partition("#")[0].lower().split()))[:1].isalpha() or text.startswith("["):
            blocks.append((text, index, []))
        else:
            blocks[-1][2].extend(text.split())
    entries: dict[str, yaml.Node] = {}
    for key, index, words in blocks:
        if key in INI_KEYS:
            _add_entry(entries, INI_KEYS[key], index, words)
    return entries


def _add_entry(entries: dict[str, yaml.Node], key: str, line_index: int, words: list[str]) -> None:
    if key in entries:
        raise GazeError(f"line {line_index + 1}: {key} is given twice")
    mark = yaml.Mark(key, 0, line_index, 0, None, 0)
    cells = [yaml.ScalarNode("", word, mark, mark) for word in words]
    entries[key] = cells[0] if len(cells) == 1 else yaml.SequenceNode("", cells, mark, mark)
