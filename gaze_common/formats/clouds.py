"""Point cloud files: PCD, PLY, LAS, XYZ and CSV text, NPY, and depth images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gaze_common.arrays import Array
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.meshes import MESH_SUFFIXES
from gaze_common.formats.pcd import read_pcd
from gaze_common.formats.ply import read_ply
from gaze_common.formats.point_arrays import read_npy, read_text_points
from gaze_common.formats.reading import check_file_size, report_read_errors
from gaze_common.formats.tables import METRES_PER_UNIT
from gaze_common.formats.units import convert_to_metres, infer_units, is_in_camera_view
from gaze_common.limits import MAX_GEOMETRY_BYTES
from gaze_common.messages.clouds import select_valid_points
from gaze_common.messages.images import SATURATED_DEPTH

LAS_SUFFIXES = (".las", ".laz")
TEXT_SUFFIXES = (".xyz", ".xyzn", ".xyzrgb", ".csv", ".tsv", ".txt", ".asc", ".pts")


@dataclass(frozen=True)
class SensorCloud:
    """Points in metres, and what is known of the sensor that measured them, in the same frame."""

    points: Array  # (N, 3) float64, finite
    origin: Array | None = None  # the sensor's position
    orientation: Array | None = None  # 3x3, of its optical frame
    camera: Camera | None = None
    frame: str = ""  # the name of the points' coordinate frame, if the file states it
    stamp: float | None = None  # seconds, likewise


def read_cloud(path: str | Path, units: str | None = None, camera: Camera | None = None) -> SensorCloud:
    """Reads a cloud by its suffix. Without `units`, a depth image is in millimetres and all else in metres."""
    path, origin, header_units = Path(path), None, None
    if (suffix := path.suffix.lower()) in (".png", ".tif", ".tiff"):
        return _read_depth_image(path, METRES_PER_UNIT[units or "mm"], camera)
    with report_read_errors(path, "point cloud"), np.errstate(invalid="ignore", over="ignore"):  # NaNs, huge scales
        check_file_size(path, MAX_GEOMETRY_BYTES)
        if suffix == ".pcd":
            points, origin = read_pcd(path)
        elif suffix == ".ply":
            points, _ = read_ply(path)
        elif suffix in LAS_SUFFIXES:
            from gaze_common.formats.las import read_las  # imports laspy and PROJ

            points, axis_scales = read_las(path)
            if axis_scales is not None:
                points, header_units = points * axis_scales, "m"
        elif suffix == ".npy":
            points = read_npy(path)
        elif suffix in TEXT_SUFFIXES:
            points, header_units = read_text_points(path)
        else:
            suffixes = ", ".join((".pcd", ".ply", *LAS_SUFFIXES, ".npy", *TEXT_SUFFIXES, *MESH_SUFFIXES))
            raise GazeError(f"a cloud's or mesh's name ends in one of {suffixes}, or .png for a depth image")
        if units and header_units and units != header_units:
            raise GazeError(f"the header says {header_units}, but --units says {units}")
        points = _require_valid_points(points)
        units = units or header_units or infer_units(points, path, is_metric_format=suffix in LAS_SUFFIXES)
        points = convert_to_metres(points, units)
        if origin is None or not (origin.any() or is_in_camera_view(points)):  # programs write zero for unknown
            return SensorCloud(points)
        return SensorCloud(points, origin * METRES_PER_UNIT[units])


def _require_valid_points(points: Array) -> Array:
    valid_points = select_valid_points(points)
    if len(valid_points) == 0:
        raise GazeError("every point is NaN, infinite or zero" if points.size else "the cloud is empty")
    return valid_points


def _read_depth_image(path: Path, scale: float, camera: Camera | None) -> SensorCloud:
    from gaze_common.formats.calibration import read_calibration  # these two import OpenCV and PyYAML
    from gaze_common.formats.images import read_depth

    depth = read_depth(path)
    if camera is None:
        if not (calibration := path.with_name("camera.yaml")).exists():
            raise GazeError(f"{path}: a depth image needs a calibration; give --camera, or put camera.yaml beside it")
        camera = read_calibration(calibration)
    with report_read_errors(path, "depth image"):
        camera = camera.match_image_size(*depth.shape[::-1])
        depth[depth == SATURATED_DEPTH] = 0
        return SensorCloud(_require_valid_points(camera.unproject_depth(depth * scale)), np.zeros(3), np.eye(3), camera)
