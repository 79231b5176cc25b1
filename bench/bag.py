"""How fast bags of 640x480 colour at 30 Hz evaluate, start-up and report included. Needs 12 GB of temporary space."""

import itertools
import math
import shutil
import tempfile
import time
from collections import deque
from pathlib import Path

import cv2
import numpy as np
from rosbags.convert import convert

from active_gaze.simulator.noise import PixelNoise
from active_gaze.simulator.rooms import generate_room
from active_gaze.simulator.stage import head_pose
from active_gaze.simulator.world import World
from bench.commands import Cost, measure_command
from bench.streams import encode_h264, encode_jpeg
from gaze_common.bags.reader import Bag, load_typestore
from gaze_common.bags.writer import BagWriter
from gaze_common.camera import Camera
from gaze_common.formats.compression import zstd
from pan_tilt_pose import PoseMap, train
from pan_tilt_pose.dataset import Dataset

CAMERA = Camera.from_fov(640, 480, math.radians(60))
RATE, PERIOD = 30, 6  # frames a second; seconds of one sweep
CASES = (("raw", 60), ("h264", 60), ("jpeg", 60), ("jpeg", 600))  # the transport, and the duration in seconds
SPLIT_MESSAGE_COUNT = 500
SLIP_AT, COVERED = 25, (40, 42)  # seconds


def make_message(kind: str, **fields):
    return load_typestore().types[kind.replace("/", "/msg/")](**fields)


def write_message(writer: BagWriter, topic: str, kind: str, stamp: float, **fields) -> None:
    time_ns = round((1000 + stamp) * 1e9)
    clock = make_message("builtin_interfaces/Time", sec=time_ns // 10**9, nanosec=time_ns % 10**9)
    content = make_message(kind, header=make_message("std_msgs/Header", stamp=clock, frame_id=""), **fields)
    writer.write(topic, content.__msgtype__, time_ns, load_typestore().serialize_cdr(content, content.__msgtype__))


def sample_path(stamp: float) -> np.ndarray:
    phase = math.tau * stamp / PERIOD
    return np.radians([35 * math.sin(phase), 12 * math.sin(2 * phase)])


def train_map(world: World) -> PoseMap:
    angles = np.radians([(pan, tilt) for pan in range(-40, 41, 20) for tilt in (-15, 0, 15)])
    frames = [cv2.cvtColor(world.colour(CAMERA, head_pose(*pose)), cv2.COLOR_BGR2GRAY) for pose in angles]
    return train(Dataset(tuple(map(str, range(len(frames)))), angles, lambda: iter(frames), CAMERA))


def write_sweeps(frames: list[np.ndarray], path: Path, transport: str, duration: int) -> None:
    """Frames, the truth, and joint states that slip by three degrees. The lens is covered for two seconds."""
    images = [*frames, frames[0] // 255]
    indices = [-1 if COVERED[0] <= n / RATE < COVERED[1] else n % len(frames) for n in range(RATE * duration)]
    if transport == "raw":
        layout = {"height": CAMERA.height, "width": CAMERA.width, "step": 3 * CAMERA.width, "is_bigendian": 0}
        kind, fields, payloads = "Image", {"encoding": "bgr8", **layout}, (images[index] for index in indices)
    else:
        kind, fields = "CompressedImage", {"format": transport}
        if transport == "h264":
            payloads = encode_h264(images[index] for index in indices)
        else:
            payloads = map(list(map(encode_jpeg, images)).__getitem__, indices)
    joints = {"name": ["head_pan_joint", "head_tilt_joint"], "velocity": np.empty(0), "effort": np.empty(0)}
    with BagWriter(path) as writer:
        for index, payload in enumerate(payloads):
            stamp = index / RATE
            for topic, slip_deg in (("truth/joint_states", 0.0), ("head/joint_states", 3.0 * (stamp > SLIP_AT))):
                position = sample_path(stamp) + np.radians([slip_deg, 0])
                write_message(writer, topic, "sensor_msgs/JointState", stamp, position=position, **joints)
            data = np.frombuffer(payload, np.uint8)
            write_message(writer, "image", f"sensor_msgs/{kind}", stamp, data=data, **fields)


def time_evaluation(directory: Path, title: str, duration: int) -> None:
    for options in ("", "--bag results"):
        cost = measure_command(f"pose evaluate room.map bag --truth-topic truth/joint_states {options}", directory)
        report_mb = (directory / "evaluation/report.html").stat().st_size / 1e6
        print(f"{title:12}{options:14}{cost}{duration / cost.cpu:12.1f}{report_mb:11.1f}", flush=True)
    shutil.rmtree(directory / "results")


def write_containers(source: Path, directory: Path) -> None:
    """Writes the messages of the bag `source` in each way that a bag is stored."""
    mcap = next(source.glob("*.mcap")).read_bytes()
    (directory / "one.mcap").write_bytes(mcap)
    (directory / "unclosed.mcap").write_bytes(mcap[: -len(mcap) // 1000])
    (directory / "compressed.mcap.zstd").write_bytes(zstd.compress(mcap, 1))
    convert([source], directory / "ros1.bag", "mcap", None, None, "file", load_typestore(), None, (), (), (), ())
    convert([source], directory / "sqlite3", "sqlite3", 9, None, "file", load_typestore(), None, (), (), (), ())
    (directory / "splits").mkdir()
    with Bag(source) as bag:
        for index, batch in enumerate(itertools.batched(bag.read_serialised(bag.topics), SPLIT_MESSAGE_COUNT)):
            with BagWriter(directory / "split") as writer:
                for topic, time_ns, data in batch:
                    writer.write(topic, bag.topics[topic].type, time_ns, data)
            (directory / "split/split_0.mcap").rename(directory / f"splits/split_{index}.mcap")
            shutil.rmtree(directory / "split")


def time_containers(source: Path) -> str:
    """Returns the CPU seconds to open each container and deserialise its messages."""
    results = []
    with tempfile.TemporaryDirectory() as directory:
        write_containers(source, Path(directory))
        for path in sorted(Path(directory).iterdir()):
            start = time.process_time()
            with Bag(path) as bag:
                deque(bag.read_messages(bag.topics), 0)
            results.append(f"{path.name} {time.process_time() - start:.2f}")
    return ", ".join(results)


def main() -> None:
    world, pixel_noise = World(generate_room(3, table=False)), PixelNoise()
    poses = (head_pose(*sample_path(index / RATE)) for index in range(RATE * PERIOD))
    frames = [pixel_noise.add_noise(world.colour(CAMERA, pose)) for pose in poses]
    with tempfile.TemporaryDirectory() as name:
        directory, pose_map = Path(name), train_map(world)
        pose_map.warm_up()
        pose_map.save(directory / "room.map")
        print(f"{'pose evaluate':26}{Cost.HEADER}{'x real time':>12}{'report MB':>11}")
        for transport, duration in CASES:
            write_sweeps(frames, directory / "bag", transport, duration)
            time_evaluation(directory, f"{duration} s {transport}", duration)
            if transport == "jpeg":
                print(f"  CPU seconds to read it as {time_containers(directory / 'bag')}", flush=True)
            shutil.rmtree(directory / "bag")


if __name__ == "__main__":
    main()
