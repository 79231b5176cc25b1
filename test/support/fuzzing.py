"""Seeded fuzzing of this package's parsers: `PYTHONPATH=.:test python -m support.fuzzing COUNT [SEED]`.

Every input must give a result or a one-line GazeError, with no warning, within limits on CPU time and memory.
"""

import io
import logging
import random
import re
import resource
import signal
import struct
import sys
import tempfile
import warnings
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import cv2
import laspy
import numpy as np
import pyproj
import trimesh
from pypcd4 import Encoding, PointCloud
from support import bags
from support.rvl import encode_rvl
from support.views import SMALL_CAMERA

from gaze_common.bags.reader import Bag, load_typestore
from gaze_common.bags.realsense import standardise_image
from gaze_common.bags.writer import BagWriter
from gaze_common.description import parse_urdf, read_head
from gaze_common.errors import GazeError
from gaze_common.formats.calibration import read_calibration, write_calibration
from gaze_common.formats.clouds import read_cloud
from gaze_common.formats.meshes import read_mesh
from gaze_common.formats.reading import report_read_errors
from gaze_common.kinematics import FrameTree
from gaze_common.messages.clouds import decode_points
from gaze_common.messages.grey import GreyDecoder, MissingKeyFrameError
from gaze_common.messages.images import decode_depth
from gaze_common.resources import get_config_path
from pan_tilt_pose.atlas.atlas_file import read_atlas
from pan_tilt_pose.dataset.labels import read_labels
from pan_tilt_pose.heads.presets import PresetStore
from superellipsoid_gaze import load_scene

MAX_CPU_SECONDS = 10.0  # for one input
MAX_MEMORY_BYTES = 1_000_000_000  # of address space, beyond that in use after the valid samples
NUMBERS = [b"0", b"-1", b"1", b"3", b"19999999", b"4294967296", b"9" * 30, b"1e308", b"1e999", b"nan", b"inf", b""]
TOKENS = [b"\n", b"\r", b"\0", b" ", b",", b";", b'"', b"#", b"<", b"&", b"\xff\xfe", b"\xe9", b"list ", b"[" * 3000]
WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\0\x10\0\0", b"\x01\0\x80\x7f"]
PACKET_SEPARATOR = b"<packet>"


class CpuLimitExceeded(BaseException):
    """Not an Exception, which the readers would report as a damaged file."""


def mutate_content(content, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(min(len(content), rng.choice([300, 10**9])) + 1)  # often in the header
        end = start + rng.randrange(60)
        match rng.randrange(7):
            case 0 | 1 if numbers := list(re.finditer(rb"[\d.]+", content[:start])):
                (start, end), insertion = rng.choice(numbers).span(), rng.choice(NUMBERS)
            case 2:
                end, insertion = start + 4, rng.choice(WORDS)
            case 3:
                end, insertion = start + 1, rng.randbytes(1)
            case 4:
                end, insertion = start, rng.choice(TOKENS)
            case 5:
                insertion = content[start:end] * rng.choice([0, 2, 200])
            case _:
                end, insertion = len(content), b""
        content = content[:start] + insertion + content[end:]
    return content


def check_cloud(path):
    assert np.isfinite(read_cloud(path).points).all()


def check_mesh(path):
    vertices, faces = read_mesh(path)
    assert np.isfinite(vertices[faces]).all()


def check_bag(path):
    with Bag(path) as bag:
        list(bag.read_messages(bag.topics))


def check_depth(message_format, path):
    assert decode_depth(bags.make_compressed_image(0, path.read_bytes(), message_format)).ndim == 2


def check_video(path):
    decoder = GreyDecoder()
    for index, packet in enumerate(path.read_bytes().split(PACKET_SEPARATOR)):
        with suppress(MissingKeyFrameError):
            assert decoder.decode_message(bags.make_compressed_image(index, packet, "h264")).ndim == 2


def check_realsense_image(path):
    with report_read_errors(path, "bag"):
        standardise_image(path.read_bytes())


def check_message(type_name, decode, path):
    """A payload that cannot be deserialised never reaches our decoders."""
    with report_read_errors(path, "message"):
        message = load_typestore().deserialize_cdr(path.read_bytes(), type_name)
    decode(message)


def check_labels(path):
    assert np.isfinite(read_labels(path).angles).all()


def check_calibration(path):
    assert np.isfinite(read_calibration(path).matrix).all()


def check_description(path):
    robot = parse_urdf(path.read_bytes())
    read_head(robot, ["head_pan_joint", "head_tilt_joint"], "head_base")
    FrameTree.from_urdf(robot)


def make_geometry_samples(points):
    box, samples = trimesh.creation.box(), {}
    for file_type in ("obj", "off", "stl", "stl_ascii", "glb"):
        content = box.export(file_type=file_type)
        samples[f"{file_type}.{file_type[:3]}"] = check_mesh, content.encode() if isinstance(content, str) else content
    np.savetxt(stream := io.BytesIO(), points, "%.3f", header="30", comments="")
    samples["points.pts"] = check_cloud, stream.getvalue()
    np.save(stream := io.BytesIO(), points)
    samples["points.npy"] = check_cloud, stream.getvalue()
    for suffix, version in (("las", "1.2"), ("laz", "1.4")):
        data = laspy.create(file_version=version, point_format=3 if suffix == "las" else 6)
        data.header.add_crs(pyproj.CRS(2263))
        data.xyz = points
        data.write(stream := io.BytesIO(), do_compress=suffix == "laz")
        samples[f"points.{suffix}"] = check_cloud, stream.getvalue()
    return samples


def make_message_samples(points):
    depth = (points * 3000 * (points > 0.6)).astype(np.uint16)
    zstd_image = struct.pack("<IIBII5s", 30, 3, 0, 6, 5, b"16UC1") + zlib.compress(depth)
    packets = bags.encode_video([cv2.resize(np.uint8(depth >> shift), (32, 32)) for shift in range(4)])
    samples = {
        "depth.rvl": (partial(check_depth, "16UC1; compressedDepth rvl"), encode_rvl(depth)),
        "depth.zstd": (partial(check_depth, "zstd"), zstd_image),
        "video.h264": (check_video, PACKET_SEPARATOR.join(packets)),
    }
    ros1_image = struct.pack("<16xIII6sBII", 30, 3, 6, b"mono16", 0, 6, depth.nbytes) + depth.tobytes()
    samples["realsense.ros1"] = check_realsense_image, ros1_image + struct.pack("<f", 1e-4)
    messages = {
        "cloud.cdr": (decode_points, bags.make_cloud(0, points, "camera")),
        "image.cdr": (GreyDecoder().decode_message, bags.make_image(0, depth, "bayer_rggb16")),
    }
    for name, (decode, message) in messages.items():
        content = bytes(load_typestore().serialize_cdr(message, message.__msgtype__))
        samples[name] = partial(check_message, message.__msgtype__, decode), content
    return samples


def make_samples(directory):
    """Returns the check and the valid content, by file name."""
    points, samples = np.random.default_rng(0).uniform(0.5, 1, (30, 3)).round(3), {}
    for encoding in ("ascii", "binary", "binary_compressed"):
        PointCloud.from_xyz_points(points.astype("f4").repeat(2, axis=0)).save(
            stream := io.BytesIO(), Encoding(encoding)
        )
        samples[f"{encoding}.pcd"] = check_cloud, stream.getvalue()
    for encoding in ("ascii", "binary"):
        samples[f"{encoding}.ply"] = check_cloud, trimesh.PointCloud(points).export(file_type="ply", encoding=encoding)
        samples[f"{encoding}_mesh.ply"] = check_mesh, trimesh.creation.box().export(file_type="ply", encoding=encoding)
    samples["points.csv"] = check_cloud, "\n".join(["x,y,z", *(",".join(map(str, row)) for row in points)]).encode()
    for index in range(4):
        (directory / f"{index}.png").touch()
    samples["poses.csv"] = (
        check_labels,
        b"file,pan_deg,tilt_deg\n" + b"".join(b"%d.png,1%d.5,-8\n" % (i, i) for i in range(4)),
    )
    write_calibration(directory / "camera.yaml", SMALL_CAMERA)
    samples["camera.yaml"] = check_calibration, (directory / "camera.yaml").read_bytes()
    matrix = b"500 0 320\n0 500 240\n0 0 1\n"
    ini = b"[image]\nwidth\n640\nheight\n480\n[camera]\ncamera matrix\n%sdistortion\n0 0 0 0 0\n" % matrix
    samples["camera.ini"] = check_calibration, ini
    samples["atlas.yaml"] = read_atlas, b"version: 1\nregions:\n  a: 0.png\n  b: 1.png\npaths:\n  - [a, b]\n"
    presets = b'{"version": 1, "presets": {"door": {"pan_deg": 12.5, "tilt_deg": -4.0, "zoom": 0.4}}}'
    samples["presets.json"] = lambda path: PresetStore(path).read_presets(), presets
    samples["models.json"] = (
        load_scene,
        (Path(__file__).parents[1] / "superellipsoid_gaze/models_version_1.json").read_bytes(),
    )
    samples["head.urdf"] = check_description, get_config_path("head.urdf").read_bytes()
    storage = cv2.FileStorage(".xml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    entries = {"image_width": 640, "image_height": 480, "distortion_coefficients": np.zeros((5, 1))}
    for key, value in (entries | {"camera_matrix": SMALL_CAMERA.matrix}).items():
        storage.write(key, value)
    samples["camera.xml"] = check_calibration, storage.releaseAndGetString().encode()
    samples |= make_geometry_samples(points) | make_message_samples(points)
    records = [("/depth", bags.make_image(index, np.ones((3, 4), np.uint16), "16UC1")) for index in range(3)]
    for storage_name, name in (("MCAP", "closed.mcap"), ("SQLITE3", "closed.db3")):
        (path,) = bags.write_bag(directory / storage_name, records, storage_name).glob(f"{storage_name}*")
        samples[name] = check_bag, path.read_bytes()
    with BagWriter(directory / "bag") as writer:
        for index in range(6):
            state = bags.make_joint_state(index, (0, 0))
            writer.write(
                "joint_states", state.__msgtype__, index, load_typestore().serialize_cdr(state, state.__msgtype__)
            )
            writer.flush()
        samples["unclosed.mcap"] = check_bag, (directory / "bag/bag_0.mcap").read_bytes()
    return samples


def find_failure(check, path):
    """Returns what is wrong with the parser's response to the file, or an empty string."""
    signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            check(path)
        except GazeError as error:
            if len(str(error).splitlines()) != 1 or len(str(error)) > 1000 or "enough memory" in str(error):
                return repr(error)[:300]
        except (Exception, CpuLimitExceeded) as error:
            return repr(error)[:300]
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return repr(caught[0].message) if caught else ""


def fuzz_parsers(directory, count, seed):
    """Returns a line for each failure. The limits stay in force, so call it in a process of its own."""

    def raise_cpu_limit(*_):
        raise CpuLimitExceeded

    samples, failures = make_samples(directory), []
    for name, (check, content) in samples.items():
        (directory / name).write_bytes(content)
        check(directory / name)
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + MAX_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    signal.signal(signal.SIGPROF, raise_cpu_limit)
    for name, (check, content) in samples.items():
        for index in range(count):
            (directory / name).write_bytes(mutate_content(content, random.Random(f"{seed} {name} {index}")))
            if failure := find_failure(check, directory / name):
                failures.append(f"{name}, input {index}: {failure}")
    return failures


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as name:
        sys.exit("\n".join(fuzz_parsers(Path(name), int(sys.argv[1]), "".join(sys.argv[2:]))) or 0)
