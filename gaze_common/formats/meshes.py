"""Triangle meshes: OBJ, STL, PLY, OFF and glTF. Truncation is checked here, since trimesh ignores it."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.gltf import check_gltf
from gaze_common.formats.headers import check_complete
from gaze_common.formats.ply import has_faces, read_ply
from gaze_common.formats.reading import check_file_size, read_lines, report_read_errors
from gaze_common.limits import MAX_GEOMETRY_BYTES

MESH_SUFFIXES = (".obj", ".stl", ".off", ".glb", ".gltf")  # and .ply, if it has faces
MALFORMED_OBJ_LINE = re.compile(r"\n(?:v(?!\S)(?!(?: ++[-+.\deE]++(?!\S)){3})|f(?!\S)(?!(?: ++\S++){3}|.*\\\n)).*")
RELATIVE_OBJ_FACE = re.compile(r"\nf [^-\n]*+-")
STL_HEADER_BYTES, STL_TRIANGLE_BYTES = 84, 50


def is_mesh(path: Path) -> bool:
    with report_read_errors(path, "point cloud"):
        return has_faces(path) if path.suffix.lower() == ".ply" else path.suffix.lower() in MESH_SUFFIXES


def read_mesh(path: str | Path) -> tuple[Array, Array]:
    """Returns (V, 3) vertices in the file's units and (F, 3) faces. A scene's bodies are joined, without textures."""
    import trimesh  # slow to import

    path = Path(path)
    with report_read_errors(path, "mesh"), np.errstate(invalid="ignore", over="ignore"):  # NaN is refused below
        check_file_size(path, MAX_GEOMETRY_BYTES)
        if (file_type := path.suffix.lower()[1:]) == "ply":
            vertices, polygons = read_ply(path)
            faces = trimesh.geometry.triangulate_quads(polygons)
        elif f".{file_type}" not in MESH_SUFFIXES:
            raise GazeError(f"a mesh's name ends in one of {', '.join(MESH_SUFFIXES)} or .ply")
        else:
            if file_type in ("gltf", "glb"):
                check_gltf(path)
            read_source = {"obj": _read_obj, "off": _read_off, "stl": _read_stl}.get(file_type, str)
            mesh: Any = trimesh.load(read_source(path), file_type, force="mesh", process=False, skip_materials=True)
            vertices, faces = mesh.vertices, mesh.faces
        vertices, faces = np.array(vertices, float), np.array(faces, np.int64)
        if len(faces) == 0:
            raise GazeError("the file holds no triangles; if it is a point cloud, save it as PLY")
        if faces.min() < 0 or faces.max() >= len(vertices):
            raise GazeError(f"a face has a vertex index outside 0 to {len(vertices) - 1}")
        if not np.isfinite(vertices).all():
            raise GazeError("some vertices are not finite numbers")
        return vertices, faces


def _read_obj(path: Path) -> io.StringIO:
    """trimesh would lose a vertex to a byte order mark, and every z to one short line. It needs plain lines."""
    text = "\n".join(["", *map(str.lstrip, read_lines(path, MAX_GEOMETRY_BYTES))])
    text = re.sub("#.*", "", text).replace("\t", " ")
    if not re.search(r"\nv [^.\n]*+\.", text):  # any comma is a locale's decimal mark
        text = text.replace(",", ".")
    if match := MALFORMED_OBJ_LINE.search(text):
        line = text.count("\n", 0, match.end())
        raise GazeError(f"line {line}: a vertex or face needs three numbers, not {match[0][1:60]!r}")
    return io.StringIO(_resolve_relative_indices(text) if RELATIVE_OBJ_FACE.search(text) else text)


def _resolve_relative_indices(text: str) -> str:
    """A negative index counts back from its face. trimesh would count from the end of the file."""
    lines, vertex_count = text.replace("\\\n", " ").split("\n"), 0
    for line_index, line in enumerate(lines):
        if line.startswith("v "):
            vertex_count += 1
        elif line.startswith("f "):
            indices = [int(corner.partition("/")[0]) for corner in line.split()[1:]]
            if min(indices) < -vertex_count:
                raise GazeError(f"a face has the vertex index {min(indices)} after only {vertex_count} vertices")
            lines[line_index] = "f " + " ".join(str(index + (index < 0) * (vertex_count + 1)) for index in indices)
    return "\n".join(lines)


def _read_off(path: Path) -> io.StringIO:
    text = re.sub("#.*", "", "\n".join(read_lines(path, MAX_GEOMETRY_BYTES))).partition("OFF")[2]
    counts, *rows = [line for line in text.splitlines() if line.strip()] or [""]
    if not (match := re.match(r"\s*(\d+)\s+(\d+)", counts)):
        raise GazeError("not an OFF file: it does not start with OFF and the vertex and face counts")
    vertex_count, face_count = map(int, match.groups())
    check_complete(len(rows), vertex_count, "vertices")
    faces = rows[vertex_count:][:face_count]
    is_last_partial = bool(faces) and len(words := faces[-1].split()) <= int(words[0])
    check_complete(len(faces) - is_last_partial, face_count, "faces")
    return io.StringIO("OFF" + text)


def _read_stl(path: Path) -> io.BytesIO:
    """A binary file may also start with `solid`, so its size identifies it."""
    data = path.read_bytes()
    triangle_count = int.from_bytes(data[STL_HEADER_BYTES - 4 : STL_HEADER_BYTES], "little")
    if len(data) >= (binary_size := STL_HEADER_BYTES + STL_TRIANGLE_BYTES * triangle_count):
        return io.BytesIO(data[:binary_size])
    text = "\n".join(read_lines(path, MAX_GEOMETRY_BYTES)).strip().rstrip("\0\x1a\n").lower()
    if "\0" in text or not text.startswith("solid"):
        check_complete(max(len(data) - STL_HEADER_BYTES, 0) // STL_TRIANGLE_BYTES, triangle_count, "triangles")
    text = text.replace("end solid", "endsolid").replace(",", ".")  # any comma is a locale's decimal mark
    if "endsolid" not in text.rpartition("\n")[2]:
        raise GazeError("truncated: the last line is not endsolid")
    return io.BytesIO(text.encode())
