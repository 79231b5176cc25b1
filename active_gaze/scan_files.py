"""Scans from cloud files, depth images, meshes and bags."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gaze_common.bags.reader import is_bag
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats.clouds import SensorCloud, read_cloud
from gaze_common.formats.meshes import is_mesh, read_mesh
from gaze_common.formats.reading import report_read_errors
from gaze_common.formats.units import convert_to_metres, infer_units
from gaze_common.limits import MAX_POINTS
from gaze_common.progress import show_progress
from superellipsoid_gaze.sensing.scan import Scan

MESH_SAMPLE_COUNT = 20_000


@dataclass(frozen=True)
class ScanSources:
    """The options of `shape fit`, for what a file may not state."""

    units: str | None = None
    camera: Path | None = None
    origin: tuple[float, float, float] | None = None
    topic: str | None = None
    frame: str | None = None
    pose_topic: str | None = None
    most_scans: int | None = None
    labels: tuple[Path, ...] = ()  # one file of instance ids for each scan


class StampedScans(NamedTuple):
    scans: tuple[Scan, ...]
    frame: str  # of their points; empty unless a bag names it
    stamp: float | None  # seconds, of the last scan; likewise


def read_scans(*paths: str | Path, sources: ScanSources | None = None) -> tuple[Scan, ...]:
    """Returns scans in metres: several from a bag, one from any other file. An option without effect is refused."""
    return read_stamped_scans(*paths, sources=sources).scans


def read_stamped_scans(*paths: str | Path, sources: ScanSources | None = None) -> StampedScans:
    """Like `read_scans`, with what models.json records of them."""
    files, sources = list(map(Path, paths)), sources or ScanSources()
    for name in ("topic", "frame", "pose_topic", "most_scans"):
        if getattr(sources, name) is not None and all(file.exists() and not is_bag(file) for file in files):
            raise GazeError(f"--{name.replace('_', '-')} applies only to a bag")
    camera = None
    if sources.camera is not None:
        from gaze_common.formats.calibration import read_calibration  # imports PyYAML

        camera = read_calibration(sources.camera)
    clouds = [cloud for file in show_progress(files, "reading") for cloud in _read_clouds(file, sources, camera)]
    has_depth_images = any(cloud.camera for cloud in clouds)
    if sources.camera is not None and not has_depth_images:
        raise GazeError("--camera applies only to depth images")
    if sources.origin is not None:
        if has_depth_images:
            raise GazeError("--origin does not apply to depth images, whose points are measured from the sensor")
        clouds = [replace(cloud, origin=np.array(sources.origin)) for cloud in clouds]
    scans = tuple(Scan(c.points, c.origin, orientation=c.orientation, camera=c.camera) for c in clouds)
    if sources.labels:
        if len(sources.labels) != len(scans):
            raise GazeError(f"--labels needs one file for each of the {len(scans)} scans, not {len(sources.labels)}")
        scans = tuple(map(_attach_labels, scans, sources.labels))
    frames = sorted({cloud.frame for cloud in clouds} - {""})
    if len(frames) > 1:
        raise GazeError(f"the bags' scans are in different frames ({', '.join(frames)}); choose one with --frame")
    return StampedScans(scans, frames[0] if frames else "", clouds[-1].stamp if clouds else None)


def _attach_labels(scan: Scan, path: Path) -> Scan:
    """`path` is an NPY file with an id for each point or, for a depth image, an image of ids of the same size."""
    from gaze_common.formats.images import open_image  # imports Pillow

    with report_read_errors(path, "file of labels"):
        if path.suffix.lower() == ".npy":
            labels = np.load(path, mmap_mode="r")
        else:
            with open_image(path, MAX_POINTS) as image:
                labels = np.array(image)
        if labels.ndim > 1 and scan.camera is not None:
            if labels.shape != (size := (scan.camera.height, scan.camera.width)):
                raise GazeError(
                    f"the labels have the shape {labels.shape}, but the depth image has one channel of {size}"
                )
            orientation = np.eye(3) if scan.orientation is None else scan.orientation
            columns, rows = np.rint(scan.camera.project_points((scan.points - scan.origin) @ orientation)).astype(int).T
            labels = labels[rows, columns]
        return replace(scan, labels=labels)


def _read_clouds(path: Path, sources: ScanSources, camera: Camera | None) -> list[SensorCloud]:
    if path.is_dir() or is_bag(path):
        from gaze_common.bags.clouds import DEFAULT_MAX_SCANS, read_bag_clouds  # imports OpenCV

        options = sources.topic, sources.frame, sources.pose_topic, sources.most_scans or DEFAULT_MAX_SCANS
        return read_bag_clouds(path, *options, sources.units, camera)
    return [_sample_mesh(path, sources.units) if is_mesh(path) else read_cloud(path, sources.units, camera)]


def _sample_mesh(path: Path, units: str | None) -> SensorCloud:
    """Samples the faces uniformly: the vertices alone may be few, and concentrated at the edges."""
    import trimesh  # slow to import

    mesh = trimesh.Trimesh(*read_mesh(path), process=False)
    with report_read_errors(path, "mesh"):
        if not mesh.area > 0:
            raise GazeError("the mesh's triangles have no area")
        points = np.array(trimesh.sample.sample_surface(mesh, MESH_SAMPLE_COUNT, seed=0)[0])
        units = units or infer_units(points, path, is_metric_format=path.suffix.lower() in (".gltf", ".glb"))
        return SensorCloud(convert_to_metres(points, units))
