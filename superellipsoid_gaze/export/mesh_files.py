"""STL, OBJ and GLB. Each starts with SIGNATURE, by which a later export recognises a file that it may replace."""

from collections.abc import Sequence
from typing import Any

import trimesh

from superellipsoid_gaze.export.solids import Mesh, Solid

SIGNATURE = "active_gaze shape export"
_STL_HEADER_BYTES = 80


def merge_meshes(meshes: Sequence[Mesh]) -> trimesh.Trimesh:
    return trimesh.Trimesh(*trimesh.util.append_faces(*zip(*meshes, strict=True)), process=False)


def encode_stl(mesh: trimesh.Trimesh) -> bytes:
    return SIGNATURE.encode().ljust(_STL_HEADER_BYTES) + trimesh.exchange.stl.export_stl(mesh)[_STL_HEADER_BYTES:]


def encode_obj(solids: Sequence[Solid]) -> bytes:
    return str(trimesh.exchange.obj.export_obj(_build_scene(solids), include_texture=False, header=SIGNATURE)).encode()


def encode_glb(solids: Sequence[Solid]) -> bytes:
    def sign_tree(tree: dict[str, Any]) -> None:
        entries = dict(tree)
        tree.clear()
        tree.update({"asset": entries.pop("asset") | {"generator": SIGNATURE}, **entries})

    return bytes(trimesh.exchange.gltf.export_glb(_build_scene(solids), tree_postprocessor=sign_tree))


def _build_scene(solids: Sequence[Solid]) -> trimesh.Scene:
    meshes: dict[str, trimesh.Geometry] = {solid.name: merge_meshes(solid.meshes) for solid in solids}
    return trimesh.Scene(meshes)
