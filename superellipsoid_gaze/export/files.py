"""Writes a scene in the format that a path's suffix names."""

from pathlib import Path

import numpy as np

from gaze_common.atomic import atomic_write
from gaze_common.errors import GazeError
from gaze_common.outputs import FileType, check_output
from superellipsoid_gaze.export.solids import build_object_solids, build_support_solids
from superellipsoid_gaze.scene.scene import Scene

SUFFIXES = (".stl", ".obj", ".glb", ".urdf", ".xml")


def export_scene(path: str | Path, scene: Scene, confidence: float | None = None) -> None:
    """Writes the objects and, for URDF and MJCF, the supports. With `confidence`, they are inflated by their shells.

    A URDF's meshes go in the directory `<stem>_meshes` beside it. Only an earlier export is ever replaced.
    """
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise GazeError(f"cannot export to {path}: its suffix must be one of {', '.join(SUFFIXES)} (MJCF)")
    if not scene.objects:
        raise GazeError(f"cannot export to {path}: the scene has no objects")
    files = _encode_files(path, scene, confidence)
    for target in files:
        check_output(target, FileType.EXPORT)
    for target, content in files.items():
        with atomic_write(target, FileType.EXPORT) as stream:
            stream.write(content)


def _encode_files(path: Path, scene: Scene, confidence: float | None) -> dict[Path, bytes]:
    """Returns the content of each file. `path` is last, so that it never names a mesh that was not written."""
    from superellipsoid_gaze.export import mesh_files, simulator_files  # trimesh is slow to import

    objects, supports = build_object_solids(scene, confidence), build_support_solids(scene, confidence)
    match path.suffix.lower():
        case ".stl":
            return {path: mesh_files.encode_stl(mesh_files.merge_meshes([m for o in objects for m in o.meshes]))}
        case ".obj":
            return {path: mesh_files.encode_obj(objects)}
        case ".glb":
            return {path: mesh_files.encode_glb(objects)}
        case ".xml":
            up = np.array([0, 0, 1.0]) if scene.support is None else scene.support.normal
            return {path: simulator_files.encode_mjcf(objects, supports, up)}
    urdf, meshes = simulator_files.encode_urdf([*objects, *supports], scene.frame or "world", f"{path.stem}_meshes")
    return {**{path.parent / name: content for name, content in meshes.items()}, path: urdf}
