"""Finds parameters that ROS would silently ignore: unknown names, and sections of a file that match no node."""

import difflib
import re
import sys
from collections.abc import Collection, Iterator
from importlib.metadata import entry_points
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from rclpy.node import Node

from gaze_common.errors import GazeError

EXTERNAL_NODES = ("head_state_publisher", "rviz2")  # the launch files start these too
# A name with one of these words could be meant to restrict the head, unless another of our nodes declares it.
MOTION_WORDS = re.compile(r"(?i)speed|velocit|limit|(?<![a-z])(vel|pan|tilt|yaw|pitch|signs?|head|ptu|angle)(?![a-z])")
SHARED_NAMES = ("pan_range_deg", "tilt_range_deg", "pan_limits_deg", "tilt_limits_deg", "speed_deg", "head_inputs")


def warn_of_misspellings(node: Node) -> None:
    """Logs each unknown parameter that resembles a declared one. Others may belong to another node."""
    for name in _get_unknown_names(node):
        if suggestion := _find_similar_name(node, name):
            node.get_logger().warning(f"parameter {name} is unknown and has no effect; did you mean {suggestion}?")


def check_overrides(node: Node, critical_names: Collection[str]) -> None:
    """Raises unless every parameter that is meant for `node` takes effect. For a node whose defaults can do harm.

    Only a section for all nodes, such as `/**`, may hold unknown names, if they resemble none of this node's and
    have none of MOTION_WORDS. Those are logged.
    `critical_names` identify a section as meant for this node, whatever its key.
    """
    shared_names: set[str] = set()
    own_names = {value.partition(":=")[0] for flag, value in pairwise(sys.argv) if flag in ("-p", "--param")}
    for path in (value for flag, value in pairwise(sys.argv) if flag == "--params-file"):
        sections = dict(_iterate_sections(yaml.load(Path(path).read_bytes(), yaml.BaseLoader)))
        _check_sections(node, path, sections, critical_names)
        for key, names in sections.items():
            if _matches_node(key, node.get_fully_qualified_name()):
                (shared_names if key.endswith("*") else own_names).update(names)
    for name in (unknown_names := _get_unknown_names(node)):
        suggestion = _find_similar_name(node, name, critical_names)
        is_motion_name = MOTION_WORDS.search(name) and name not in SHARED_NAMES
        if suggestion or is_motion_name or name.partition(".")[0] not in shared_names - own_names:
            hint = f"did you mean {suggestion}? The" if suggestion else "the"
            valid_names = ", ".join(sorted(node.get_parameters_by_prefix("")))
            raise GazeError(f"parameter {name} is unknown; {hint} valid names are {valid_names}")
    if unknown_names:
        node.get_logger().warning(f"these parameters for all nodes have no effect here: {', '.join(unknown_names)}")


def _check_sections(node: Node, path: str, sections: dict[str, set[str]], critical_names: Collection[str]) -> None:
    full_name, namespace = node.get_fully_qualified_name(), node.get_namespace().rstrip("/")
    if any(_matches_node(key, full_name) and not key.endswith("*") for key in sections):
        return  # the other sections may be those of a second head
    executables = [entry.name for entry in entry_points(group="console_scripts") if "active_gaze.nodes" in entry.module]
    node_names = sorted({full_name, *(f"{namespace}/{name}" for name in (*executables, *EXTERNAL_NODES))})
    unmatched = [key for key in sections if not any(_matches_node(key, name) for name in node_names)]
    for key in unmatched:
        is_similar = difflib.get_close_matches(key.rpartition("/")[2], [node.get_name()], cutoff=0.8)
        if len(unmatched) == len(sections) or is_similar or not sections[key].isdisjoint(critical_names):
            raise GazeError(
                f"the section {key} of {path} matches no node; use /**/{node.get_name()}, "
                f"or one of {', '.join(node_names)}"
            )


def _iterate_sections(content: Any, prefix: str = "") -> Iterator[tuple[str, set[str]]]:
    """Yields each node pattern with its parameter names. ROS joins nested keys with slashes."""
    for key, value in content.items() if isinstance(content, dict) else ():
        if key == "ros__parameters":
            yield prefix, set(value)
        else:
            yield from _iterate_sections(value, f"{prefix}/{key.strip('/')}")


def _matches_node(pattern: str, full_name: str) -> bool:
    expression = re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
    return re.fullmatch(expression, full_name) is not None


def _get_unknown_names(node: Node) -> list[str]:
    names = node._parameter_overrides.keys() - node.get_parameters_by_prefix("").keys()
    return sorted(name for name in names if not name.startswith("qos_overrides."))


def _find_similar_name(node: Node, name: str, critical_names: Collection[str] = ()) -> str | None:
    """A critical name also matches its abbreviations."""
    matches = [other for other in critical_names if other.startswith(name)]
    matches += difflib.get_close_matches(name, critical_names, cutoff=0.75)
    matches += difflib.get_close_matches(name, node.get_parameters_by_prefix(""), cutoff=0.85)
    return next(iter(matches), None)
