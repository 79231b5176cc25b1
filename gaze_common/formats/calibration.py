"""Camera calibration files, as ROS's camera_calibration and OpenCV's samples write them."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from gaze_common.atomic import atomic_write
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.calibration_entries import read_entries
from gaze_common.formats.reading import report_read_errors
from gaze_common.formats.yaml_nodes import get_entries, get_line_number
from gaze_common.messages.fields import normalise_model_name

MODEL_KEYS = ("distortion_model", "camera_model")  # some releases of camera_calibration write the second
MAX_SKEW_PIXELS = 0.5  # the shift at the image border that ignoring the skew may cause


def read_calibration(path: str | Path) -> Camera:
    """Returns the raw image's camera: `camera_matrix` and `distortion_coefficients`, not the rectified projection."""
    with report_read_errors(path, "calibration"):
        entries = read_entries(Path(path))
        if "cameraresolution" in entries:  # opencv_interactive-calibration
            width, height = _parse_numbers(entries, "cameraresolution", 2)
        else:
            (width,), (height,) = (_parse_numbers(entries, key, 1) for key in ("image_width", "image_height"))
        fx, skew, cx, zero, fy, cy, *last_row = _parse_numbers(entries, "camera_matrix", 9)
        if fx == 0:
            raise GazeError("camera_matrix is zero, which means an uncalibrated camera")
        if [zero, *last_row] != [0, 0, 0, 1]:
            line = get_line_number(entries["camera_matrix"])
            raise GazeError(f"line {line}: camera_matrix should read fx, 0, cx, 0, fy, cy, 0, 0, 1")
        distortion = _parse_numbers(entries, "distortion_coefficients", 0, 4, 5, 8, 12, 14)
        if abs(skew) * height / 2 > MAX_SKEW_PIXELS * abs(fy):
            raise GazeError(f"camera_matrix has a skew of {skew:g}, which is not supported; calibrate with zero skew")
        return Camera(int(width), int(height), fx, fy, cx, cy, tuple(distortion), _identify_model(entries, distortion))


def write_calibration(path: str | Path, camera: Camera) -> None:
    def format_matrix(values: Any) -> dict[str, Any]:
        rows, cols = np.shape(values)
        return {"rows": rows, "cols": cols, "data": np.ravel(values).astype(float).tolist()}

    document = {
        "image_width": int(camera.width),
        "image_height": int(camera.height),
        "camera_name": "camera",
        "camera_matrix": format_matrix(camera.matrix),
        "distortion_model": camera.model,
        "distortion_coefficients": format_matrix(
            [camera.distortion or [0.0] * (4 if camera.model == "equidistant" else 5)]
        ),
        "rectification_matrix": format_matrix(np.eye(3)),
        "projection_matrix": format_matrix(camera.matrix @ np.eye(3, 4)),
    }
    with atomic_write(path) as stream:
        stream.write(yaml.safe_dump(document, sort_keys=False, default_flow_style=None, encoding="utf-8"))


def _identify_model(entries: dict[str, yaml.Node], distortion: list[float]) -> str:
    """Returns the distortion model. OpenCV's samples name none, but write `fisheye_model`, `flags` or `xi`."""
    if "xi" in entries:
        raise GazeError("xi belongs to the omnidirectional model, which is not supported; calibrate as equidistant")
    names = [str(entries[key].value)[:40] for key in MODEL_KEYS if key in entries]
    name = next((name for name in names if name.lower() != "pinhole"), "")  # which says nothing of the distortion
    if not name and "fisheye_model" in entries and _parse_numbers(entries, "fisheye_model", 1) != [0]:
        return "equidistant"
    if not name and len(distortion) == 4 and any(distortion) and not entries.keys() & {"fisheye_model", "flags"}:
        raise GazeError("4 distortion coefficients are ambiguous; add `distortion_model: plumb_bob` or `equidistant`")
    model = normalise_model_name(name)
    return "rational_polynomial" if model == "plumb_bob" and any(distortion[5:]) else model


def _parse_numbers(entries: dict[str, yaml.Node], key: str, *counts: int) -> list[float]:
    """Returns the value of `key`: a number, a list, or a matrix with its list under `data`."""
    if key not in entries:
        raise GazeError(f"{key} is missing; expected a ROS camera calibration file")
    node = get_entries(entries[key]).get("data", entries[key])
    values = []
    for cell in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if not isinstance(cell, yaml.ScalarNode):
            raise GazeError(f"line {get_line_number(node)}: {key} should hold one flat list of numbers under data")
        try:
            values.append(float(cell.value))
        except ValueError:
            raise GazeError(f"line {get_line_number(cell)}: {cell.value[:40]!r} in {key} is not a number") from None
    if len(values) not in counts:
        expected = " or ".join(map(str, counts))
        raise GazeError(f"line {get_line_number(node)}: {key} has {len(values)} numbers, not {expected}")
    return values
