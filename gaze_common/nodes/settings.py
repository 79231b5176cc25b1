"""ROS parameters from the fields of a frozen dataclass."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, get_args, get_origin, get_type_hints

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.exceptions import InvalidParameterValueException
from rclpy.node import Node
from rclpy.parameter import Parameter

from gaze_common.errors import GazeError
from gaze_common.redaction import redact_source


def define_setting[Value](
    default: Value,
    description: str,
    *,
    low: float = -sys.float_info.max,
    high: float = sys.float_info.max,
    choices: tuple[str, ...] = (),
    interval: bool = False,
    mutable: bool = False,
    secret: bool = False,
) -> Value:
    """A dataclass field that is a parameter: a bool, int, float or str, or a tuple of one of those.

    `low` and `high` bound each number. An `interval` is a pair whose lower value comes first. A `mutable` one needs
    `watch_settings`. A `secret` may be a URL with credentials, so ROS is given only its scheme and host.
    """
    rule = _ParameterRule(description, low, high, choices, interval, mutable, secret)
    return field(default=default, metadata={"rule": rule})


def declare_settings[Settings](node: Node, settings_type: type[Settings]) -> Settings:
    """Declares a parameter for each field of `settings_type`, and returns the checked values."""
    types, values = get_type_hints(settings_type), {}
    for entry in fields(settings_type):  # type: ignore[arg-type]
        rule, name = entry.metadata["rule"], entry.name
        default = list(entry.default) if isinstance(entry.default, tuple) else entry.default
        try:
            descriptor = rule.make_descriptor(types[name])
            if rule.secret:
                override = node._parameter_overrides.get(name, Parameter(name, value=default)).value
                node.declare_parameter(name, redact_source(str(override)), descriptor, ignore_override=True)
            else:
                override = node.declare_parameter(name, default, descriptor).value
            values[name] = rule.convert_value(override, types[name])
        except InvalidParameterValueException as error:
            raise GazeError(f"parameter {name} must be {rule.range_text}") from error
        except ValueError as error:
            raise GazeError(f"parameter {name} must be {error}") from error
    return settings_type(**values)


def watch_settings[Settings](node: Node, settings: Settings, apply: Callable[[Settings], None]) -> None:
    """Calls `apply` with the new settings when a mutable parameter is set. A GazeError from it rejects the value."""
    types = get_type_hints(type(settings))
    rules = {entry.name: entry.metadata["rule"] for entry in fields(settings)}  # type: ignore[arg-type]

    def on_set_parameters(parameters: list[Parameter]) -> SetParametersResult:
        nonlocal settings
        changes = {}
        try:
            for parameter in parameters:
                if (name := parameter.name) in rules:
                    changes[name] = rules[name].convert_value(parameter.value, types[name])
            if changes:
                apply(changed := replace(settings, **changes))  # type: ignore[type-var]
                settings = changed
        except GazeError as error:
            return SetParametersResult(successful=False, reason=str(error))
        except ValueError as error:
            return SetParametersResult(successful=False, reason=f"parameter {name} must be {error}")
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set_parameters)


@dataclass(frozen=True)
class _ParameterRule:
    description: str
    low: float
    high: float
    choices: tuple[str, ...]
    interval: bool
    mutable: bool
    secret: bool

    @property
    def range_text(self) -> str:
        bounds = (("at least", self.low), ("at most", self.high))
        limits = [f"{phrase} {bound:g}" for phrase, bound in bounds if abs(bound) < sys.float_info.max]
        return " and ".join(limits) or "finite"

    def make_descriptor(self, value_type: Any) -> ParameterDescriptor:
        # Dynamic typing, because ROS would refuse `1` where `1.0` was declared; `convert_value` checks the type.
        descriptor = ParameterDescriptor(description=self.description, read_only=not self.mutable, dynamic_typing=True)
        if self.choices:
            descriptor.additional_constraints = "one of " + ", ".join(self.choices)
        elif value_type is float:
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=float(self.low), to_value=float(self.high))
            ]
        elif value_type is int:
            low, high = int(max(self.low, -(2**63))), int(min(self.high, 2**63 - 1))
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high)]
        elif get_origin(value_type) is tuple and get_args(value_type)[0] in (int, float):  # ROS has no ranges for lists
            descriptor.additional_constraints = f"each {self.range_text}"
        return descriptor

    def convert_value(self, value: Any, value_type: Any) -> Any:
        """Returns `value` as a `value_type`. A ValueError states what was expected."""
        if get_origin(value_type) is tuple:
            item_types, value = get_args(value_type), () if value is None else value  # ROS reads `[]` as unset
            if isinstance(value, str) or not hasattr(value, "__len__"):
                raise ValueError(f"a list, not {value!r}")
            if ... not in item_types and len(value) != len(item_types):
                raise ValueError(f"a list of {len(item_types)} values, not {len(value)}")
            items = [self.convert_value(item, item_types[0]) for item in value]
            if self.interval and items != sorted(items):
                raise ValueError(f"a list with the lower value first, not {items}")
            return tuple(items)
        if type(value) is int and value_type in (float, str):
            value = value_type(value)
        if type(value) is not value_type:
            expected = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}[value_type]
            raise ValueError(f"{expected}, not {value!r}")
        if self.choices and value not in self.choices:
            raise ValueError(f"one of {', '.join(self.choices)}, not {value!r}")
        if value_type in (int, float) and not self.low <= value <= self.high:
            raise ValueError(f"{self.range_text}, not {value}")
        return value


@dataclass(frozen=True)
class JointSettings:
    """The base of the settings of every node that reads or writes the head's joints."""

    pan_joint: str = define_setting("head_pan_joint", "Name of the pan joint")
    tilt_joint: str = define_setting("head_tilt_joint", "Name of the tilt joint")

    @property
    def joints(self) -> tuple[str, str]:
        return self.pan_joint, self.tilt_joint
