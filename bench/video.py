"""The commands on a 1080p H.264 video with no labels: `python -m bench.video [PANORAMA] [--repeat 10]`."""

import argparse
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np

from active_gaze.simulator.world import World
from bench.calibration import POSE_COUNT, run_trial
from bench.commands import Cost, measure_command
from bench.pose_scenes import SimulatedHead, build_worlds
from gaze_common.camera import Camera
from pan_tilt_pose import PoseMap

FRAME_SIZE, FRAME_RATE, DURATION = (1920, 1080), 30, 60  # pixels, Hz, seconds
HEAD = SimulatedHead(replace(Camera.from_fov(640, 360, math.radians(65)), distortion=(-0.1,)), math.radians(1))
MAX_TILT = math.radians(25)
COMMANDS = (
    "pose train video.mp4 -o room.map",
    "pose locate room.map video.mp4",
    "pose evaluate room.map video.mp4",
    "pose export room.map -o room.jpg",
)


def write_sweep(path: Path, world: World) -> None:
    """Three revolutions in a rising spiral. Frames are rendered small and enlarged, and every fifth is blurred."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"preset": "ultrafast", "bf": "2", "crf": "28"})
        stream.width, stream.height = FRAME_SIZE
        for index, angles in enumerate(np.linspace((0, -MAX_TILT), (3 * math.tau, MAX_TILT), FRAME_RATE * DURATION)):
            frame = HEAD.capture_frame(world, angles)
            frame = cv2.resize(cv2.blur(frame, (15, 1)) if index % 5 == 4 else frame, FRAME_SIZE)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode(None))


def repeat_video(source: Path, target: Path, count: int) -> None:
    with av.open(target, "w") as output:
        for index in range(count):
            with av.open(source) as container:
                stream = output.streams[0] if index else output.add_stream_from_template(container.streams[0])
                for packet in filter(lambda packet: packet.size, container.demux()):
                    offset = round(index * DURATION / packet.time_base)
                    packet.stream, packet.pts, packet.dts = stream, packet.pts + offset, packet.dts + offset
                    output.mux(packet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panorama", nargs="*")
    parser.add_argument("--repeat", type=int, default=1, help="play the one-minute sweep this many times")
    arguments = parser.parse_args()
    world = build_worlds(arguments.panorama, 1)[0]
    with tempfile.TemporaryDirectory() as name:
        write_sweep(Path(name, "sweep.mp4"), world)
        repeat_video(Path(name, "sweep.mp4"), Path(name, "video.mp4"), arguments.repeat)
        print(f"{'active-gaze':42}{Cost.HEADER}")
        for command in COMMANDS:
            print(f"{command:42}{measure_command(command, Path(name))}", flush=True)
        pose_map = PoseMap.load(Path(name, "room.map"))
    print("\n".join(pose_map.summary()))
    poses = np.random.default_rng(0).uniform((-3, -MAX_TILT / 2), (3, MAX_TILT / 2), (POSE_COUNT, 2))
    run_trial("new views", pose_map, replace(HEAD, camera=HEAD.camera.resized(*FRAME_SIZE)), world, poses)


if __name__ == "__main__":
    main()
