"""CPU time to decode a message and to read a file, small and large."""

import itertools
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cv2
import laspy
import numpy as np
import trimesh
from pypcd4 import Encoding, PointCloud

from active_gaze.simulator.noise import PixelNoise, add_depth_noise
from active_gaze.simulator.rooms import generate_room
from active_gaze.simulator.stage import head_pose
from active_gaze.simulator.world import World
from bench.streams import encode_h264, encode_jpeg, encode_zstd
from gaze_common.camera import Camera
from gaze_common.formats.clouds import read_cloud
from gaze_common.formats.meshes import read_mesh
from gaze_common.messages.clouds import decode_points
from gaze_common.messages.grey import GreyDecoder, decode_grey
from gaze_common.messages.images import decode_depth

IMAGE_SIZES = ((640, 480), (1920, 1080), (3840, 2160))
POINT_COUNTS = (300_000, 3_000_000)
FACE_COUNTS = (100_000, 1_000_000)


def measure_cpu_ms(function: Callable[[], object], repeat_count: int) -> float:
    """Returns the median."""
    times = []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return 1000 * float(np.median(times))


def make_raw_image(pixels: np.ndarray, encoding: str, padding: int = 0) -> SimpleNamespace:
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    size = {"height": len(pixels), "width": pixels.shape[1], "step": rows.shape[1]}
    return SimpleNamespace(encoding=encoding, is_bigendian=False, data=rows.tobytes(), **size)


def build_decoders(world: World, width: int, height: int) -> dict[str, Callable[[], object]]:
    camera, pose = Camera.from_fov(width, height, 1.0), head_pose(0.0, -0.4)
    colour, depth = (
        PixelNoise().add_noise(world.colour(camera, pose)),
        add_depth_noise(world.depth(camera, pose), np.random.default_rng(0)),
    )
    millimetres = np.nan_to_num(1000 * depth).astype(np.uint16)
    images = {
        "bgr8": make_raw_image(colour, "bgr8"),
        "rgb8, padded rows": make_raw_image(colour, "rgb8", 64),
        "bayer_rggb8": make_raw_image(colour[..., 0].copy(), "bayer_rggb8"),
        "yuyv": make_raw_image(colour[..., :2].copy(), "yuyv"),
        "mono16": make_raw_image(colour[..., 0] * np.uint16(257), "mono16"),
        "JPEG": SimpleNamespace(format="jpeg", data=encode_jpeg(colour)),
        "zstd transport": SimpleNamespace(format="zstd", data=encode_zstd(colour)),
    }
    packets, decoder = itertools.cycle(list(encode_h264(np.roll(colour, 5 * n, 1) for n in range(7)))), GreyDecoder()
    header = SimpleNamespace(stamp=SimpleNamespace(sec=0, nanosec=0))
    png = bytes(12) + cv2.imencode(".png", millimetres)[1].tobytes()
    depths = {
        "16UC1 depth": make_raw_image(millimetres, "16UC1"),
        "compressedDepth": SimpleNamespace(format="16UC1; compressedDepth", data=png),
    }
    cloud = make_raw_image(np.pad(camera.unproject_depth(depth), ((0, 0), (0, 0), (0, 1))), "")
    cloud.fields = [SimpleNamespace(name=name, offset=4 * index, datatype=7) for index, name in enumerate("xyz")]
    cloud.point_step, cloud.row_step = 16, cloud.step
    return {
        **{name: partial(decode_grey, message) for name, message in images.items()},
        "H.264": lambda: decoder.decode_message(SimpleNamespace(header=header, format="h264", data=next(packets))),
        **{name: partial(decode_depth, message) for name, message in depths.items()},
        "PointCloud2": partial(decode_points, cloud),
    }


def build_readers(directory: Path, count: int) -> dict[str, Callable[[], object]]:
    points = (
        np.random.default_rng(0).integers(512, 1536, (count, 3)).astype(np.float32) / 1024
    )  # so that LZF compresses
    for encoding in (Encoding.BINARY, Encoding.BINARY_COMPRESSED):
        PointCloud.from_xyz_points(points).save(directory / f"{encoding.value}.pcd", encoding)
    trimesh.PointCloud(points).export(directory / "binary.ply")
    np.save(directory / "array.npy", points)
    scan = laspy.create()
    scan.header.scales = np.full(3, 1e-4)
    scan.xyz = points
    for name in ("scan.las", "scan.laz"):
        scan.write(directory / name)
    text = "".join(f"{x:.5f} {y:.5f} {z:.5f}\n" for x, y, z in points[:10_000].tolist()) * (count // 10_000)
    (directory / "text.xyz").write_text(text)
    (directory / "decimal_commas.csv").write_text(text.replace(" ", ";").replace(".", ","))
    (directory / "labelled.csv").write_text("x,y,z,label\n" + text.replace(" ", ",").replace("\n", ",cup\n"))
    (directory / "commented.xyz").write_text(f"{text}# end\n")
    (directory / "text.pcd").write_text(f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS {count}\nDATA ascii\n{text}")
    (directory / "text.ply").write_text(format_ply_header("ascii", count) + f"end_header\n{text}")
    return {path.name: partial(read_cloud, path) for path in sorted(directory.iterdir())}


def format_ply_header(encoding: str, vertex_count: int) -> str:
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    return f"ply\nformat {encoding} 1.0\nelement vertex {vertex_count}\n{properties}"


def build_mesh_readers(directory: Path, face_count: int) -> dict[str, Callable[[], object]]:
    mesh = trimesh.creation.torus(0.1, 0.03, face_count // 200, 100)
    for suffix in ("glb", "obj", "off", "ply", "stl"):
        mesh.export(directory / f"mesh.{suffix}")
    mesh.export(directory / "text.ply", encoding="ascii")
    mesh.export(directory / "text.stl", "stl_ascii")
    header, _, body = (directory / "mesh.ply").read_bytes().partition(b"end_header\n")
    header = header.replace(b"face %d" % face_count, b"face %d" % (face_count + 1))
    (directory / "one_quad.ply").write_bytes(
        header + b"end_header\n" + body + b"\4" + np.arange(4, dtype="<i4").tobytes()
    )
    return {path.name: partial(read_mesh, path) for path in sorted(directory.iterdir())}


def measure_readers(build: Callable[[Path, int], dict[str, Callable[[], object]]], count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        readers = build(Path(directory), count)
        return {name: measure_cpu_ms(read, 3 if count < 1_000_000 else 1) for name, read in readers.items()}


def print_table(title: str, columns: dict[str, dict[str, float]]) -> None:
    print(f"\n{title:24}" + "".join(f"{name:>12}" for name in columns))
    for row in next(iter(columns.values())):
        print(f"{row:24}" + "".join(f"{column[row]:12.2f}" for column in columns.values()))


def main() -> None:
    cv2.setNumThreads(1)
    world = World(generate_room(3))
    times = {
        f"{w}x{h}": {name: measure_cpu_ms(function, 7) for name, function in build_decoders(world, w, h).items()}
        for w, h in IMAGE_SIZES
    }
    print_table("Message, ms", times)
    print_table("File of points, ms", {f"{n:,}": measure_readers(build_readers, n) for n in POINT_COUNTS})
    print_table("File of faces, ms", {f"{n:,}": measure_readers(build_mesh_readers, n) for n in FACE_COUNTS})


if __name__ == "__main__":
    main()
