"""URDF and MJCF. Simulators collide convex hulls, so the collision geometry is each solid's convex pieces."""

from collections.abc import Sequence
from xml.etree.ElementTree import Comment, Element, SubElement, indent, tostring

import numpy as np
import trimesh

from gaze_common.arrays import Array
from superellipsoid_gaze.export.mesh_files import SIGNATURE, encode_stl, merge_meshes
from superellipsoid_gaze.export.solids import Solid
from superellipsoid_gaze.grasping.problem import GRAVITY, MEDIAN_DENSITY


def encode_mjcf(objects: Sequence[Solid], supports: Sequence[Solid], up: Array) -> bytes:
    """Returns one self-contained file, in which the objects are free bodies and gravity is against `up`."""
    root = _make_root("mujoco", model="scene")
    SubElement(root, "option", gravity=_format_numbers(-GRAVITY * up))
    assets, world = SubElement(root, "asset"), SubElement(root, "worldbody")
    for index, solid in enumerate([*objects, *supports]):
        centre = solid.centre
        body = SubElement(world, "body", name=solid.name, pos=_format_numbers(centre))
        if index < len(objects):
            SubElement(body, "freejoint")
        for number, piece in enumerate(solid.pieces):
            name = f"{solid.name}_{number}"
            SubElement(assets, "mesh", name=name, vertex=_format_numbers(piece - centre))
            SubElement(body, "geom", type="mesh", mesh=name, density=f"{MEDIAN_DENSITY:g}")
    return _encode_xml(root)


def encode_urdf(solids: Sequence[Solid], frame: str, mesh_directory: str) -> tuple[bytes, dict[str, bytes]]:
    """Returns the URDF, whose links are fixed to the link `frame`, and its STL files by relative path."""
    root, files = _make_root("robot", name="scene"), {}
    SubElement(SubElement(root, "mujoco"), "compiler", strippath="false", fusestatic="false")
    SubElement(root, "link", name=frame)
    for solid in solids:
        centre, link = solid.centre, SubElement(root, "link", name=solid.name)
        whole = merge_meshes(solid.meshes).apply_translation(-centre)
        _add_inertial(link, whole)
        hulls = [trimesh.convex.convex_hull(piece - centre) for piece in solid.pieces]
        for number, mesh in enumerate([whole, *hulls]):
            path = f"{mesh_directory}/{solid.name}_{number}.stl"
            files[path] = encode_stl(mesh)
            geometry = SubElement(SubElement(link, "collision" if number else "visual"), "geometry")
            SubElement(geometry, "mesh", filename=path)
        joint = SubElement(root, "joint", name=f"{solid.name}_joint", type="fixed")
        SubElement(joint, "parent", link=frame)
        SubElement(joint, "child", link=solid.name)
        SubElement(joint, "origin", xyz=_format_numbers(centre))
    return _encode_xml(root), files


def _add_inertial(link: Element, mesh: trimesh.Trimesh) -> None:
    mesh.density, inertial = MEDIAN_DENSITY, SubElement(link, "inertial")
    SubElement(inertial, "origin", xyz=_format_numbers(mesh.center_mass))
    SubElement(inertial, "mass", value=f"{mesh.mass:.6g}")
    moments = {f"i{'xyz'[i]}{'xyz'[j]}": f"{mesh.moment_inertia[i, j]:.9g}" for i in range(3) for j in range(i, 3)}
    SubElement(inertial, "inertia", moments)


def _make_root(tag: str, **attributes: str) -> Element:
    root = Element(tag, attributes)
    root.append(Comment(f" {SIGNATURE} "))  # type: ignore[arg-type]
    return root


def _format_numbers(values: Array) -> str:
    return " ".join(f"{value:.6f}" for value in np.ravel(values).tolist())


def _encode_xml(root: Element) -> bytes:
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"
