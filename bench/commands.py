"""Time and memory of the commands, start-up included, once compiled: `python -m bench.commands`."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.command_inputs import write_inputs

PROGRAM = Path(sys.executable).with_name("active-gaze")
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
COMMANDS = (  # the arguments, and the run count for the median
    ("--help", 5),
    ("pose train survey -o room.map", 1),
    ("pose locate room.map survey/00007.png", 5),
    ("pose evaluate room.map survey", 3),
    ("pose export room.map -o room.jpg", 3),
    ("shape fit depth.png --camera depth.yaml", 5),
    ("shape fit 100.npy --single", 3),
    ("shape fit 3000000.npy", 3),
    ("shape explore", 3),
)


class Cost(NamedTuple):
    wall: float  # seconds
    cpu: float
    peak_mb: float

    HEADER = f"{'wall s':>8}{'CPU s':>8}{'peak MB':>9}"

    def __str__(self) -> str:
        return f"{self.wall:8.2f}{self.cpu:8.2f}{self.peak_mb:9.0f}"


def measure_command(arguments: str, directory: Path) -> Cost:
    """Runs `active-gaze` under a small process, since a child's peak memory starts from its parent's."""
    start = time.perf_counter()
    command = [sys.executable, "-S", "-c", LAUNCHER, PROGRAM, *arguments.split()]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return Cost(time.perf_counter() - start, *map(float, result.stdout.split()))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_inputs(Path(name))
        print(f"{'active-gaze':42}{Cost.HEADER}")
        for arguments, run_count in COMMANDS:
            costs = [measure_command(arguments, Path(name)) for _ in range(run_count)]
            print(f"{arguments:42}{Cost(*map(statistics.median, zip(*costs, strict=True)))}", flush=True)


if __name__ == "__main__":
    main()
