import io
import json
import struct

import laspy
import numpy as np
import pyproj
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud

from gaze_common import limits
from gaze_common.camera import Camera
from gaze_common.errors import GazeError
from gaze_common.formats import point_arrays
from gaze_common.formats.calibration import write_calibration
from gaze_common.formats.clouds import read_cloud
from gaze_common.formats.images import write_png
from gaze_common.formats.meshes import read_mesh

POINTS = (np.random.default_rng(0).integers(-8, 8, (40, 3)) + np.array([0, 0, 64])) / 64  # exact in every format
UTM_OFFSET = np.array([5e5, 5e6, 100])
US_FOOT = 1200 / 3937


def format_text(delimiter=" ", preamble="", points=POINTS, decimal=".", row="{}\n"):
    rows = (delimiter.join(f"{value:.6f}".replace(".", decimal) for value in point) for point in points)
    return preamble + "".join(map(row.format, rows))


def encode_pcd(encoding, points=POINTS, viewpoint=(0, 0, 0, 1, 0, 0, 0)):
    cloud, stream = PointCloud.from_xyz_points(points.astype("f4")), io.BytesIO()
    cloud.metadata.viewpoint = viewpoint
    cloud.save(stream, Encoding(encoding))
    return stream.getvalue()


def encode_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def encode_ply(encoding):
    return trimesh.PointCloud(POINTS).export(file_type="ply", encoding=encoding)


def encode_las(points=POINTS, crs=None, version="1.4", is_compressed=False, geo_keys=None):
    header, stream = laspy.LasHeader(version=version, point_format=6 if version == "1.4" else 3), io.BytesIO()
    header.scales, header.offsets = np.full(3, 1e-6), points[0].round()
    if crs:
        header.add_crs(pyproj.CRS(crs))
    for key, value in (geo_keys or {}).items():
        (directory,) = header.vlrs.get("GeoKeyDirectoryVlr")
        directory.geo_keys.append(laspy.vlrs.known.GeoKeyEntryStruct(key, 0, 1, value))
        directory.geo_keys_header.number_of_keys += 1
    data = laspy.LasData(header)
    data.xyz = np.vstack([points, points[0] + 9])
    data.withheld[-1] = 1
    data.write(stream, do_compress=is_compressed)
    return stream.getvalue()


def write_file(directory, name, content):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


def pad_pcd(encoding, body, count=4):
    header = f"FIELDS X _ Y Z\nSIZE 4 1 4 4\nTYPE F U F F\nCOUNT 1 {count} 1 1\nPOINTS 40\nDATA {encoding}\n"
    return header.encode() + body


def encode_range_scan(encoding):
    """Lists of varying length precede the vertices, and a Windows-1252 comment precedes both."""
    header = f"ply\nformat {encoding} 1.0\ncomment Würfel\nelement range_grid 2\nproperty list uchar int indices\n"
    header += "element vertex 40\n" + "".join(f"property double {axis}\n" for axis in "xyz")
    header += "element face 0\nelement camera 1\nproperty float focal\nend_header\n"
    binary = struct.pack(">BBi", 0, 1, 7) + POINTS.astype(">f8").tobytes() + bytes(4)
    return header.encode("cp1252") + (f"0\n1 7\n\n{format_text()}5\n".encode() if encoding == "ascii" else binary)


VARIANTS = {
    "padded compressed.pcd": pad_pcd(
        "binary_compressed", encode_pcd("binary_compressed").partition(b"compressed\n")[2]
    ),
    "plain.las": encode_las(version="1.2"),
    "compressed.laz": encode_las(is_compressed=True),
    "padded.pcd": pad_pcd("binary", np.insert(POINTS, 1, 0, axis=1).astype("<f4").tobytes() + bytes(4000)),
    **{f"range scan {encoding}.ply": encode_range_scan(encoding) for encoding in ("ascii", "binary_big_endian")},
    **{f"{encoding}.pcd": encode_pcd(encoding) for encoding in ("ascii", "binary", "binary_compressed")},
    **{f"{encoding}.ply": encode_ply(encoding) for encoding in ("ascii", "binary")},
    "windows.PCD": encode_pcd("ascii").replace(b"\n", b" \r\n"),
    "old.pcd": encode_pcd("ascii").replace(b"VERSION 0.7", b"VERSION .5"),
    "columns.pcd": format_text(preamble="COLUMNS x y z\nPOINTS 40\nDATA ascii\n").encode(),
    "msvc.pcd": format_text(
        preamble="FIELDS x y z\nWIDTH 41\nHEIGHT 1\nDATA ascii\n1.#QNAN -1.#IND00 -nan(ind)\n"
    ).encode(),
    "two scans.pts": "15\n" + format_text(points=POINTS[:15]) + "25\n" + format_text(points=POINTS[15:]),
    "plain.npy": encode_npy(POINTS),
    "organised.npy": encode_npy(np.vstack([POINTS, np.full((8, 3), np.nan)]).astype("f4").reshape(6, 8, 3)),
    "records.npy": encode_npy(np.rec.fromarrays(POINTS.T[::-1], names="z,y,x")),
    "plain.xyz": format_text(),
    "coloured.xyz": format_text("  ", row=" {} 255 0 0\n\n"),
    "counted.pts": format_text(preamble="40\n"),
    "german.xyz": format_text(decimal=","),
    "spaced.csv": format_text(", ", "# a comment\n"),
    "savetxt.txt": format_text(preamble="# i x y z\n", row="9 {}\n"),
    "commented.xyz": format_text(preamble="# columns: x y z\n# 1 2 3\n"),
    "cloudcompare.csv": format_text(",", "//X,Y,Z\n"),
    "excel.csv": format_text(";", "Scan 3;;\n;;\nX;Y;Z\n", decimal=",", row="{};\r\n").encode("utf-8-sig"),
    "unicode.txt": format_text("\t", "x\ty\tz\n").encode("utf-16"),
    "pandas.csv": format_text(",", ",name,z,y,x\n", POINTS[:, ::-1], row='7,"a, b",{}\n'),
    "millimetres.csv": format_text(",", "x (mm),y (mm),z (mm)\n", POINTS * 1000),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_gives_the_same_points(tmp_path, name):
    np.testing.assert_allclose(read_cloud(write_file(tmp_path, name, VARIANTS[name])).points, POINTS, atol=1e-12)


INVALID_FILES = {
    "empty.xyz": ("", "no line with three numbers"),
    "header.csv": ("x,y,z\n", "empty"),
    "nan.pcd": (encode_pcd("binary", POINTS * np.nan), "every point is NaN"),
    "word.xyz": ("1 2 3\n1 two 3\n", "line 2: y is 'two', not a number"),
    "formula.csv": ("x,y,z\n1,2,3\n#DIV/0!,2,3\n", "line 3: x is '#DIV/0!'"),
    "first.xyz": ("1 two 3\n1 2 3\n", "line 1: y is 'two', not a number"),
    "short.xyz": ("1 2 3\n\n4 5\n", "line 3: expected 3 values, found 2"),
    "commas.csv": ("x,y,z\n0,5,0,25,1,5\n0,5,0,75,1,5\n", "line 2: expected 3 values, found 6"),
    "extra.csv": ("x;y;z\n1;2;3;\n1;2;3;4\n", "line 3: expected 3 values, found 4"),
    "quote.csv": ('x,y,z,label\n1,2,3,"cup\n4,5,6,cup\n', "line 2: a quotation mark is never closed"),
    "thousands.csv": ("0.5;1;2\n1,234;1;2\n", "line 2: x is '1,234'"),
    "unnamed.csv": ("id,east,north,up\n1,0.1,0.2,0.3\n", "line 1: .*x, y and z"),
    "ordered scan.xyz": ("0 0 0.1 0.2 0.3\n1 0 0.2 0.25 0.35\n", "first column may be an index"),
    "inches.csv": ("x (in),y (in),z (in)\n1,2,3\n", "line 1: .*m, cm or mm"),
    "millimetres.xyz": (format_text(points=POINTS * 1000), "may not be metres; give --units"),
    "centimetres.xyz": (format_text(points=(POINTS - POINTS.mean(axis=0)) * 60), "may not be metres"),
    "small millimetres.xyz": (format_text(points=POINTS * 80 + (0, 0, 400)), "may not be metres"),
    "rounded.pcd": (encode_pcd("binary", POINTS + 5e5), "rounding"),
    "truncated.pcd": (encode_pcd("binary")[:-24], "declares 40 points, but the file holds 38"),
    "truncated ascii.pcd": (encode_pcd("ascii").rsplit(b"\n", 2)[0], "declares 40 points"),
    "truncated compressed.pcd": (encode_pcd("binary_compressed")[:-9], "truncated"),
    "truncated.ply": (encode_ply("ascii").rsplit(b"\n", 4)[0], "declares 40 vertex"),
    "word.ply": (encode_ply("ascii").replace(b"end_header\n", b"end_header\nx"), r"line \d+: x is 'x"),
    "truncated binary.ply": (encode_ply("binary")[:-9], "truncated"),
    "truncated.pts": (format_text(preamble="41\n"), "declares 41 points"),
    "count.pcd": (pad_pcd("ascii", b"1 2 3 4\n", 20_000_000), "expected 20000003 values"),
    "count binary.pcd": (pad_pcd("binary", bytes(99), 20_000_000), "truncated"),
    "count compressed.pcd": (
        pad_pcd("binary_compressed", struct.pack("<II9x", 9, 400_000_480), 10**7),
        "does not hold",
    ),
    "huge.pcd": (encode_pcd("binary").replace(b"POINTS 40", b"POINTS 4000000000"), "limit"),
    "huge.ply": (encode_ply("binary").replace(b"vertex 40", b"vertex 4000000000"), "limit"),
    "foreign.pcd": (encode_npy(POINTS), "not a PCD"),
    "foreign.ply": (encode_npy(POINTS), "not a PLY"),
    "pickle.npy": (encode_npy(np.array([{}])), "Python objects"),
    "transposed.npy": (encode_npy(POINTS.T), r"shape \(3, 40\)"),
    "cloud.e57": ("", "ends in one of"),
    "foreign.las": (encode_npy(POINTS), "not a LAS"),
    "truncated.las": (encode_las()[:-30], "declares 41 points, but the file holds 40"),
    "truncated.laz": (encode_las(is_compressed=True)[:-90], "truncated"),
    "degrees.las": (encode_las(crs=4326), "longitude and latitude"),
    "rounded ascii.xyz": (
        format_text(points=(POINTS * 20 + UTM_OFFSET).astype("f4").astype(float).round(2)),
        "32 bits",
    ),
    "six digits.xyz": (
        "".join("{:g} {:g} {:g}\n".format(*point) for point in POINTS * 2.1 + UTM_OFFSET / 100),
        "6 digits",
    ),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_errors_name_the_cause(tmp_path, name):
    content, cause = INVALID_FILES[name]
    with pytest.raises(GazeError, match=f"{name}: .*{cause}"):
        read_cloud(write_file(tmp_path, name, content))


def test_units_scale_the_points_and_the_viewpoint(tmp_path):
    cloud = read_cloud(
        write_file(tmp_path, "a.pcd", encode_pcd("binary", POINTS * 1000, (100, 0, 0, 1, 0, 0, 0))), "mm"
    )
    np.testing.assert_allclose(cloud.points, POINTS)
    np.testing.assert_allclose(cloud.origin, (0.1, 0, 0))


@pytest.mark.parametrize(
    ("options", "scales"),
    [
        ({"crs": 32632}, 1),
        ({"crs": 2263, "version": "1.2"}, US_FOOT),
        ({"crs": "EPSG:2263+5703", "is_compressed": True}, (US_FOOT, US_FOOT, 1)),
        ({"crs": 2263, "version": "1.2", "geo_keys": {4099: 9001}}, (US_FOOT, US_FOOT, 1)),
    ],
)
def test_a_las_file_is_converted_from_the_units_of_its_coordinate_system(tmp_path, options, scales):
    path = write_file(tmp_path, "a.las", encode_las((POINTS + UTM_OFFSET) / scales, **options))
    np.testing.assert_allclose(read_cloud(path).points - UTM_OFFSET, POINTS, atol=1e-5)


def test_a_room_seen_by_a_camera_at_zero_needs_no_units(tmp_path):
    room = POINTS * (30, 20, 5)
    np.testing.assert_allclose(read_cloud(write_file(tmp_path, "a.npy", encode_npy(room))).points, room)


@pytest.mark.parametrize("name", ["car", "lidar", "map"])
def test_ordinary_metric_clouds_need_no_units_and_the_assumption_is_logged(tmp_path, caplog, name):
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (500, 3))
    scale = {"car": (2.5, 0.9, 0.7), "lidar": rng.lognormal(2.5, 1, (500, 1)) * (1, 1, 0.1), "map": 100}[name]
    points = points * scale + (name == "map") * np.array([5e5, 5e6, 0])
    np.testing.assert_allclose(read_cloud(write_file(tmp_path, "a.npy", encode_npy(points))).points, points)
    assert "assuming metres" in caplog.text


def test_an_indoor_lidar_scan_needs_no_units_but_a_centred_ring_does(tmp_path):
    rays = np.random.default_rng(0).normal(size=(4000, 3))
    rays = rays[abs(rays[:, 2]) < 0.4 * np.hypot(*rays[:, :2].T)]
    room = rays / (abs(rays) / (12, 7, 1.5)).max(axis=1, keepdims=True)
    np.testing.assert_allclose(read_cloud(write_file(tmp_path, "a.npy", encode_npy(room))).points, room)
    ring = trimesh.creation.torus(10, 2).vertices
    with pytest.raises(GazeError, match="may not be metres"):
        read_cloud(write_file(tmp_path, "a.npy", encode_npy(ring)))


def test_too_many_lines_are_refused_before_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_POINTS", 39)
    monkeypatch.delattr(point_arrays, "read_lines")
    with pytest.raises(GazeError, match="40 points are more than the limit"):
        read_cloud(write_file(tmp_path, "a.xyz", format_text()))


def test_an_empty_file_gives_one_message(tmp_path, caplog):
    with pytest.raises(GazeError):
        read_cloud(write_file(tmp_path, "a.xyz", ""))
    assert not caplog.records


def test_a_far_cloud_keeps_its_precision(tmp_path):
    offset = np.array([5e5, 5e6, 100])
    np.testing.assert_allclose(
        read_cloud(write_file(tmp_path, "a.xyz", format_text(points=POINTS + offset))).points - offset, POINTS
    )


def test_a_zero_viewpoint_is_used_only_where_a_camera_could_have_been(tmp_path):
    assert read_cloud(write_file(tmp_path, "a.pcd", encode_pcd("binary"))).origin.tolist() == [0, 0, 0]
    for shift in (-1, 500):
        assert (
            read_cloud(write_file(tmp_path, "a.pcd", encode_pcd("binary", POINTS + np.array([0, 0, shift])))).origin
            is None
        )


def test_a_depth_image_needs_a_calibration_and_sixteen_bits(tmp_path):
    path = tmp_path / "depth.png"
    write_png(path, np.array([[2000, 0], [65535, 0]], np.uint16))
    with pytest.raises(GazeError, match="needs a calibration"):
        read_cloud(path)
    write_calibration(tmp_path / "camera.yaml", Camera.from_fov(2, 2, np.pi / 2))
    np.testing.assert_allclose(read_cloud(path).points, [[-1, -1, 2]])
    write_png(path, np.ones((2, 2), np.uint8))
    with pytest.raises(GazeError, match="16 bits"):
        read_cloud(path)


@pytest.mark.parametrize("suffix", ["obj", "stl", "ply", "off", "glb"])
def test_meshes(tmp_path, suffix):
    trimesh.creation.box((1, 2, 3)).export(tmp_path / f"box.{suffix}")
    vertices, faces = read_mesh(tmp_path / f"box.{suffix}")
    assert trimesh.Trimesh(vertices, faces).volume == pytest.approx(6)


def export_box(file_type, **options):
    content = trimesh.creation.box((1, 2, 3)).export(file_type=file_type, **options)
    return content if isinstance(content, bytes) else content.encode()


MESHES = {
    "binary.stl": b"solid" + export_box("stl")[5:],
    "ascii.stl": export_box("stl_ascii").replace(b"solid", "solid Würfel".encode("cp1252")),
    "german.stl": export_box("stl_ascii").replace(b".", b",").replace(b"endsolid", b"end solid"),
    "binary.ply": export_box("ply"),
    "ascii.ply": export_box("ply", encoding="ascii"),
    "box.off": "# Würfel\n".encode("cp1252") + export_box("off"),
    "box.glb": export_box("glb"),
}


@pytest.mark.parametrize("name", MESHES)
def test_mesh_is_read_whole_and_refused_when_truncated(tmp_path, name):
    content = MESHES[name].rstrip(b"\n") if "ascii" in name or "off" in name else MESHES[name]
    assert trimesh.Trimesh(*read_mesh(write_file(tmp_path, name, content))).volume == pytest.approx(6)
    for size in range(len(content) - 1 - 7 * (name == "ascii.stl") - 1, 0, -13):
        with pytest.raises(GazeError, match="truncated" if size > 0.9 * len(content) else name):
            read_mesh(write_file(tmp_path, name, content[:size]))


def test_binary_ply_may_mix_triangles_and_quads(tmp_path):
    header = encode_ply("binary").replace(
        b"end_header", b"element face 2\nproperty list uchar int vertex_index\nend_header"
    )
    _, faces = read_mesh(write_file(tmp_path, "a.ply", header + struct.pack("<B3iB4i", 3, 0, 1, 2, 4, 3, 4, 5, 6)))
    assert sorted(map(sorted, faces.tolist())) == [[0, 1, 2], [3, 4, 5], [3, 5, 6]]


@pytest.mark.parametrize(("count", "node_count", "cause"), [(10**7, 1, "declares 10,000,000"), (5000, 5000, "limit")])
def test_gltf_sizes_are_checked_before_allocation(tmp_path, count, node_count, cause):
    document = {
        "accessors": [{"count": count, "type": "VEC3", "componentType": 5126}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}}]}],
        "nodes": [{"mesh": 0}] * node_count,
    }
    with pytest.raises(GazeError, match=cause):
        read_mesh(write_file(tmp_path, "a.gltf", json.dumps(document)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [*MESHES, *(name for name in VARIANTS if name.endswith(("pcd", "ply")))])
@given(st.integers(0, 400), st.sampled_from([b"", b"-", b"999999", b"\n", b"\xff\xff\xff\x7f"]), st.integers(0, 4))
def test_corrupt_files_give_finite_points_or_one_line(tmp_path_factory, name, offset, insertion, deleted_count):
    content = (VARIANTS | MESHES)[name]
    path = write_file(
        tmp_path_factory.getbasetemp(), name, content[:offset] + insertion + content[offset + deleted_count :]
    )
    try:
        assert np.isfinite(read_mesh(path)[0] if name in MESHES else read_cloud(path).points).all()
    except GazeError as error:
        assert "\n" not in str(error) and "memory" not in str(error)


TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 2e-1\nv 5 5 5\nf 1 2 3\n"


@pytest.mark.parametrize("text", ["\ufeff" + TRIANGLE, TRIANGLE.replace(" ", "\t"), TRIANGLE.replace("\n", " # a\n  ")])
def test_a_byte_order_mark_tabs_and_comments_do_not_shift_the_vertices(tmp_path, text):
    vertices, faces = read_mesh(write_file(tmp_path, "a.obj", text))
    assert vertices[faces].tolist() == [[[0, 0, 0], [1, 0, 0], [0, 1, 0.2]]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("f 1 2 3", "", "no triangles"),
        ("f 1 2 3", "f 1 2 3\nf 2 3", "line 6"),
        (" 2e-1", "", "line 3"),
        ("1 2e-1", "1.0 0,2", "line 3"),  # both decimal marks
        ("3", "9", "not a readable"),
    ],
)
def test_invalid_meshes_are_refused(tmp_path, old, new, cause):
    with pytest.raises(GazeError, match=f"bad.obj: .*{cause}"):
        read_mesh(write_file(tmp_path, "bad.obj", TRIANGLE.replace(old, new)))


def test_real_files(public_data):
    with pytest.raises(GazeError, match="may not be metres"):
        read_cloud(public_data / "clouds/dog.ply")
    clouds = {path.name: read_cloud(path, "m") for path in (public_data / "clouds").iterdir()}
    counts = {"bunny.pcd": 397, "colored_cloud.pcd": 1000, "milk.pcd": 13704, "dog.ply": 5706, "icub_box.xyz": 1546}
    assert {name: len(clouds[name].points) for name in counts} == counts
    np.testing.assert_allclose(clouds["bun0.pcd"].points, clouds["bunny.pcd"].points, atol=1e-6)
    assert clouds["bun0.pcd"].origin is None and clouds["milk.pcd"].origin is not None


@pytest.mark.parametrize("decimal", ".,")
def test_negative_obj_indices_count_back_from_their_face(tmp_path, decimal):
    triangles = POINTS[:6].reshape(2, 3, 3)
    bodies = (format_text(points=corners, decimal=decimal, row="v {}\n") for corners in triangles)
    text = "".join(f"o body\n{vertices}vn 0 0 1\nf -3//-1 -2//-1 -1//-1\n" for vertices in bodies)
    vertices, faces = read_mesh(write_file(tmp_path, "a.obj", text))
    np.testing.assert_allclose(vertices[faces], triangles)
