"""Reads the head's joints from a URDF. Radians and seconds; pairs are (pan, tilt).

Joint states and commands on the wire are joint positions, as the description defines them. Head angles are pan positive
left and tilt positive up. `head angle = sign * joint position`, and the reverse.

The launch files import this under the system's Python, so it uses the standard library only.
"""

import cmath
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from gaze_common.errors import GazeError

MAX_URDF_BYTES = 10_000_000
MAX_ELEMENT_COUNT = 200_000
MAX_ELEMENT_DEPTH = 100
MIN_AXIS_COSINE = 0.5  # between a joint's axis and the axis of the head frame that it should follow

type Vector = tuple[float, float, float]


@dataclass(frozen=True)
class JointDescription:
    """The limits are joint positions, and infinite where the description sets none."""

    sign: int = 1
    type: str = "continuous"
    lower: float = -math.inf
    upper: float = math.inf
    velocity: float = math.inf


@dataclass(frozen=True)
class HeadDescription:
    """The default is config/head.urdf."""

    pan: JointDescription = JointDescription()
    tilt: JointDescription = JointDescription()
    inverted_frames: frozenset[str] = frozenset()  # links on the tilt joint that, as optical frames, are upside down

    @property
    def signs(self) -> tuple[int, int]:
        return self.pan.sign, self.tilt.sign

    def infer_label_signs(self, image_signs: Sequence[float] | None, camera_frame: str = "") -> tuple[int, int]:
        """Returns the signs that turn a map's labels into head angles.

        Labels are head angles (from the collector) or joint positions (from a bag). `image_signs` decides which: +1
        where calibration found that a positive label turns the image's view left, or up; None without a calibration.
        """
        if image_signs is None:
            return 1, 1
        if self.pan.sign != self.tilt.sign:  # the product does not depend on which way up the camera is
            are_joint_positions = image_signs[0] * image_signs[1] < 0
        else:
            are_joint_positions = (image_signs[1] < 0) != (camera_frame in self.inverted_frames)
        return self.signs if are_joint_positions else (1, 1)


def parse_urdf(text: str | bytes) -> Element:
    """Returns the <robot> element."""
    if len(text) > MAX_URDF_BYTES:
        raise GazeError(f"the URDF exceeds the limit of {MAX_URDF_BYTES:,} bytes")
    parser = XMLParser(target=_BoundedTreeBuilder())
    try:
        parser.feed(text.lstrip())
        robot: Element = parser.close()
    except (ParseError, ValueError, LookupError) as error:  # the last two for an unsupported encoding
        raise GazeError(f"not a readable URDF: {error}") from error
    if robot.tag != "robot":
        raise GazeError(f"not a URDF: the root element is <{robot.tag}>, expected <robot>")
    if any("xacro" in element.tag for element in robot.iter()):
        raise GazeError("the URDF uses xacro; expand it first with `xacro FILE -o robot.urdf`")
    return robot


def parse_urdf_with_joints(text: str, joint_names: Sequence[str]) -> Element | None:
    """Returns None for the description of something else, even an invalid one."""
    if not all(name in text for name in joint_names):
        return None
    robot = parse_urdf(text)
    return robot if set(joint_names) <= set(get_names(robot, "joint")) else None


def read_head(robot: Element, joint_names: Sequence[str], head_frame: str) -> HeadDescription:
    """Returns the pan and tilt joints, with their signs in the link `head_frame`."""
    pan, tilt = find_joint(robot, joint_names[0], "pan_joint"), find_joint(robot, joint_names[1], "tilt_joint")
    if head_frame not in (links := get_names(robot, "link")):
        raise GazeError(f"the URDF has no link {head_frame}; set head_frame to one of {_format_choices(links)}")
    basis_by_link = _compute_link_bases(robot, head_frame)
    camera_bases = _compute_link_bases(robot, get_link(tilt, "child"), basis_by_link.get(get_link(tilt, "child")))
    return HeadDescription(
        _read_joint(pan, basis_by_link, head_frame, "z"),
        _read_joint(tilt, basis_by_link, head_frame, "y"),
        frozenset(link for link, (_, y_axis, _) in camera_bases.items() if y_axis[2] > MIN_AXIS_COSINE),
    )


def find_joint(robot: Element, name: str, parameter: str) -> Element:
    if name not in (names := get_names(robot, "joint")):
        raise GazeError(f"the URDF has no joint {name}; set {parameter} to one of {_format_choices(names)}")
    return robot.findall("joint")[names.index(name)]


def _format_choices(names: Sequence[str]) -> str:
    return textwrap.shorten(", ".join(names), 800, placeholder=" ...")


def get_names(robot: Element, tag: str) -> list[str]:
    return [element.get("name", "") for element in robot.findall(tag)]


def get_link(joint: Element, role: str) -> str:
    """Returns the name of the joint's "parent" or "child" link."""
    return "".join(element.get("link", "") for element in joint.findall(role))


def _read_joint(
    joint: Element, basis_by_link: dict[str, list[Vector]], head_frame: str, expected_axis: str
) -> JointDescription:
    name, limits = joint.get("name"), read_joint_limits(joint)
    if get_link(joint, "parent") not in basis_by_link:
        raise GazeError(f"head_frame {head_frame} must be a link that carries joint {name}")
    axis = _transform(basis_by_link[get_link(joint, "child")], read_floats(joint, "axis", "xyz", 1.0, 0.0, 0.0))
    component = axis[2] if expected_axis == "z" else -axis[1]  # a positive rotation about y looks down
    if abs(component) <= MIN_AXIS_COSINE * math.hypot(*axis):
        raise GazeError(
            f"joint {name} has the axis {[round(value, 2) for value in axis]} in {head_frame}, expected "
            f"+{expected_axis} or -{expected_axis}; head_frame must have x forward and z up"
        )
    return replace(limits, sign=1 if component > 0 else -1)


def read_joint_limits(joint: Element) -> JointDescription:
    """Returns all but the sign, which needs a frame."""
    name, joint_type = joint.get("name"), joint.get("type", "")
    if joint_type not in ("revolute", "continuous"):
        raise GazeError(f"joint {name} has type {joint_type!r}, expected revolute or continuous")
    lower, upper = -math.inf, math.inf
    if joint_type == "revolute":  # URDF ignores a continuous joint's position limits, and defaults these to 0
        lower = max(
            read_floats(joint, "limit", "lower", 0.0)
            + read_floats(joint, "safety_controller", "soft_lower_limit", lower)
        )
        upper = min(
            read_floats(joint, "limit", "upper", 0.0)
            + read_floats(joint, "safety_controller", "soft_upper_limit", upper)
        )
    if lower > upper:
        raise GazeError(f"joint {name} has the lower limit {lower:g} above its upper limit {upper:g}")
    (velocity,) = read_floats(joint, "limit", "velocity", 0.0)  # CAD exporters write 0 for "not set"
    return JointDescription(1, joint_type, lower, upper, abs(velocity) or math.inf)


def _compute_link_bases(robot: Element, root: str, basis: list[Vector] | None = None) -> dict[str, list[Vector]]:
    """Returns the x, y and z axes, at zero joint positions, of `root` and each link below it. `basis` is the root's."""
    joints_by_parent: dict[str, list[Element]] = {}
    for joint in robot.findall("joint"):
        joints_by_parent.setdefault(get_link(joint, "parent"), []).append(joint)
    identity: list[Vector] = [(1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)]
    bases, pending = {root: basis or identity}, [root]
    while pending:
        parent = pending.pop()
        for joint in joints_by_parent.pop(parent, []):
            rpy, child = read_floats(joint, "origin", "rpy", 0.0, 0.0, 0.0), get_link(joint, "child")
            bases[child] = [_transform(bases[parent], _rotate_rpy(rpy, axis)) for axis in identity]
            pending.append(child)
    return bases


def _rotate_rpy(rpy: Sequence[float], vector: Vector) -> list[float]:
    """Rotates about the fixed x, y and z axes, in that order."""
    result = list(vector)
    for angle, (i, j) in zip(rpy, ((1, 2), (2, 0), (0, 1)), strict=True):
        rotated = complex(result[i], result[j]) * cmath.rect(1, angle)
        result[i], result[j] = rotated.real, rotated.imag
    return result


def _transform(basis: Sequence[Vector], vector: Sequence[float]) -> Vector:
    x, y, z = (math.sumprod(row, vector) for row in zip(*basis, strict=True))
    return x, y, z


def read_floats(joint: Element, tag: str, key: str, *defaults: float) -> list[float]:
    element = joint.find(tag)
    if element is None or (text := element.get(key)) is None:
        return list(defaults)
    try:
        values = [float(word) for word in text.split()]
    except ValueError:
        values = []
    if len(values) != len(defaults) or any(math.isnan(v) or (math.isinf(v) and len(values) > 1) for v in values):
        raise GazeError(f"joint {joint.get('name')} has {tag} {key}={text[:80]!r}, expected {len(defaults)} number(s)")
    return values


class _BoundedTreeBuilder(TreeBuilder):
    """Refuses entities, which can expand without bound or name files, and trees that would exhaust memory or stack."""

    _depth = _count = 0

    def doctype(self, name: str, *_: str | None) -> None:
        raise GazeError(f"the URDF has <!DOCTYPE {name}>, which is not supported; remove it")

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:  # type: ignore[override]
        self._depth, self._count = self._depth + 1, self._count + 1
        if self._depth > MAX_ELEMENT_DEPTH or self._count > MAX_ELEMENT_COUNT:
            raise GazeError(f"the URDF exceeds {MAX_ELEMENT_COUNT:,} elements or a depth of {MAX_ELEMENT_DEPTH}")
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag)
