"""The head driver's topics and service for presets."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from std_msgs.msg import String

from gaze_common.errors import GazeError
from gaze_common.nodes.description import DescriptionSource
from gaze_common.nodes.node import GazeNode
from pan_tilt_pose.heads.command import Command, CommandState, Waypoint
from pan_tilt_pose.heads.driver import Driver
from pan_tilt_pose.heads.presets import Preset, PresetStore
from pan_tilt_pose.nodes.head_commands import HeadCommands, InputPendingError
from pan_tilt_pose.nodes.head_feedback import HeadFeedback


class PresetInterface:
    def __init__(
        self,
        node: GazeNode,
        path: str,
        driver: Driver,
        description: DescriptionSource,
        commands: HeadCommands,
        feedback: HeadFeedback,
    ) -> None:
        directory = Path(os.environ.get("ROS_HOME") or "~/.ros", "active_gaze", node.get_namespace().strip("/"))
        self._store = PresetStore(Path(path or directory / "presets.json").expanduser())
        self._driver, self._description, self._commands, self._feedback = driver, description, commands, feedback
        for verb, execute in {
            "save": self._save_preset,
            "recall": self._recall_preset,
            "delete": self._delete_preset,
        }.items():
            topic = f"head/{verb}_preset"
            node.subscribe(String, topic, partial(self._on_request, topic, execute))
        node.create_trigger_service("head/list_presets", self._format_presets)

    def _on_request(self, topic: str, execute: Callable[[str, Command], None], message: String) -> None:
        self._commands.require_command(topic, partial(execute, message.data))

    def _format_presets(self) -> str:
        return json.dumps({name: asdict(preset) for name, preset in self._store.read_presets().items()})

    def _save_preset(self, name: str, command: Command) -> None:
        reported, measured = self._driver.get_rest_pose()
        if measured is None and self._feedback.is_locating:
            raise InputPendingError("the camera has not located this view, so a recall could not restore it")
        if not 0 <= ((zoom := self._driver.zoom) or 0) <= 1:
            raise GazeError(f"zoom {zoom:.4g} is not within the limits, 0 to 1, so it could not be recalled")
        pan, tilt = np.degrees(reported if measured is None else measured) * self._description.require_head().signs
        self._store.write_preset(name, Preset(float(pan), float(tilt), zoom, measured is not None))
        command.set_state(CommandState.REACHED, "saved the motors' angles: no estimates arrive" * (measured is None))

    def _recall_preset(self, name: str, command: Command) -> None:
        preset = self._store.get_preset(name)
        angles = np.radians([preset.pan_deg, preset.tilt_deg]) * self._description.require_head().signs
        command.requires_measurement = preset.measured
        goal = angles if preset.measured else angles - self._driver.offset
        self._driver.execute_trajectory([Waypoint(goal, zoom=preset.zoom)], command=command)

    def _delete_preset(self, name: str, command: Command) -> None:
        self._store.write_preset(name, None)
        command.set_state(CommandState.REACHED)
