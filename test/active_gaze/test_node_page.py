"""The parameter lists in docs/, checked against the nodes' settings."""

from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

import pytest
import yaml

pytest.importorskip("rclpy", reason="needs ROS 2, or the `ros` extra")

from active_gaze.nodes.start import NODES
from gaze_common.nodes.description import DescriptionSettings
from gaze_common.nodes.settings import JointSettings

PAGES = sorted((Path(__file__).resolve().parents[2] / "docs").glob("*.md"))
SHARED = "Every node"


def get_defaults(classes):
    entries = [entry for cls in classes for entry in fields(cls) if "rule" in entry.metadata]
    return {entry.name: list(entry.default) if type(entry.default) is tuple else entry.default for entry in entries}


def get_node_defaults(node):
    """The defaults of the settings classes in a node's module, less those that the manual gives only once."""
    shared = get_defaults([JointSettings, DescriptionSettings])
    if node == SHARED:
        return shared
    defaults = get_defaults(filter(is_dataclass, vars(import_module(NODES[node])).values()))
    return {name: default for name, default in defaults.items() if name not in shared}


@pytest.mark.parametrize("node", [SHARED, *NODES])
def test_the_manual_gives_each_parameter_its_default(node):
    section = "".join(page.read_text() for page in PAGES).split(f"\n## {node}\n")[1].split("\n## ")[0]
    documented = yaml.safe_load(section.split("```yaml\n")[1].split("```")[0])
    assert documented == {name: pytest.approx(default) for name, default in get_node_defaults(node).items()}
