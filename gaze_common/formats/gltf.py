"""Checks the sizes that a glTF or GLB file declares, which trimesh would allocate unchecked."""

import json
import struct
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

from gaze_common.errors import GazeError
from gaze_common.formats.headers import check_complete
from gaze_common.limits import MAX_GEOMETRY_BYTES, check_bytes, check_points

COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
COMPRESSION_EXTENSIONS = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}


def check_gltf(path: Path) -> None:
    data = path.read_bytes()
    stored_size = len(data)
    if data.startswith(b"glTF"):
        declared_size, json_size = struct.unpack_from("<II", data, 8)
        check_complete(stored_size, declared_size, "bytes")
        data = data[20 : 20 + json_size]
    document = json.loads(data)
    for extension in COMPRESSION_EXTENSIONS.intersection(document.get("extensionsRequired", ())):
        raise GazeError(f"{extension} is not supported; export the mesh without compression")
    for buffer in document.get("buffers", ()):
        if not buffer.get("uri", "data:").startswith("data:"):
            if not (buffer_path := path.parent / unquote(buffer["uri"])).is_file():
                raise GazeError(f"the buffer file {buffer['uri'][:80]!r} is missing")
            check_complete(buffer_path.stat().st_size, buffer["byteLength"], f"bytes in {buffer_path.name}")
            stored_size += buffer_path.stat().st_size
    view_size = sum(abs(view["byteLength"]) for view in document.get("bufferViews", ()))
    accessors = document.get("accessors", [])
    for accessor in accessors:
        check_complete(stored_size, accessor["count"], "accessor elements of one byte or more")
    accessor_size = sum(4 * accessor["count"] * COMPONENT_COUNTS[accessor["type"]] for accessor in accessors)
    check_bytes(max(stored_size, view_size, accessor_size), MAX_GEOMETRY_BYTES, "the declared geometry")

    instance_counts, point_count = Counter(node.get("mesh") for node in document.get("nodes", ())), 0
    for index, mesh in enumerate(document.get("meshes", ())):
        for primitive in mesh["primitives"]:
            vertex_count = accessors[primitive["attributes"]["POSITION"]]["count"]
            face_count = accessors[primitive["indices"]]["count"] // 3 if "indices" in primitive else 0
            point_count += max(instance_counts[index], 1) * max(vertex_count, face_count)
    check_points(point_count)
