"""Nodes as child processes in a ROS domain of their own, without `ros2 launch`: for the demo, tests and benchmarks."""

import contextlib
import ctypes
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path

import yaml
from diagnostic_msgs.msg import DiagnosticStatus

from gaze_common.errors import GazeError
from gaze_common.nodes.probe import Probe
from gaze_common.resources import PROFILE_VARIABLES, get_dds_environment

_PR_SET_PDEATHSIG = 1


@dataclass
class NodeProcess:
    name: str  # fully qualified
    process: subprocess.Popen[bytes]
    log_file: Path
    may_exit: bool  # otherwise its end fails the graph's waits

    @property
    def log(self) -> str:
        """All it has printed."""
        return self.log_file.read_text(errors="replace")

    def make_exit_error(self) -> GazeError:
        """Returns an error with the exit status and the last line of the log."""
        last_line = self.log.strip().rpartition("\n")[2]
        return GazeError(f"{self.name} ended with status {self.process.returncode}: {last_line}")

    def stop(self, signal_number: int = signal.SIGINT, timeout: float = 15.0) -> int:
        """Signals it and returns its exit status; kills it if it outlasts `timeout`."""
        self.may_exit = True
        segments = self._find_shared_memory() if self.process.poll() is None else []
        self.process.send_signal(signal_number)
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
        status = self.process.wait()
        for path in segments:  # a killed node leaves them in memory until the next boot
            path.unlink(missing_ok=True)
        return status

    def _find_shared_memory(self) -> list[Path]:
        """Its own shared memory of Fast DDS, and the locks by which it owns that."""
        with contextlib.suppress(OSError):
            files = [os.path.realpath(link) for link in Path(f"/proc/{self.process.pid}/fd").iterdir()]
            locks = [lock for file in files if (lock := re.fullmatch(r"(/dev/shm/fast[a-z]+_[0-9a-f]{16})_el", file))]
            return [Path(name) for lock in locks for name in (lock[1], lock[0])]
        return []


class NodeGraph:
    """A context manager. Inside it, this process's environment keeps ROS on this host and in the private domain."""

    def __enter__(self) -> "NodeGraph":
        self.nodes: list[NodeProcess] = []
        with contextlib.ExitStack() as cleanup:
            self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="active_gaze_")))
            self.domain = cleanup.enter_context(_reserve_domain())
            cleanup.enter_context(_isolate_environment(self.domain, self.directory))
            cleanup.callback(self.stop)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def probe(self) -> Probe:
        probe = Probe(self.domain)
        self._cleanup.callback(probe.close)
        return probe

    def start(
        self,
        executable: str,
        parameters: Mapping[str, object] | None = None,
        *,
        files: Iterable[Path] = (),
        remap: Mapping[str, str] | None = None,
        namespace: str = "",
        name: str = "",
        may_exit: bool = False,
        prefix: Iterable[str] = (),
    ) -> NodeProcess:
        """Starts one of the package's executables, or the `main` of a dotted module. `parameters` override `files`."""
        module = executable
        if "." not in executable:
            module = entry_points(group="console_scripts")[executable].module
        program_name = executable.rpartition(".")[2]
        name, namespace = name or program_name, "/" + namespace.strip("/")
        full_name, stem = f"{namespace.rstrip('/')}/{name}", self.directory / f"{len(self.nodes)}_{name}"
        if parameters:
            values = {key: str(value) if isinstance(value, Path) else value for key, value in parameters.items()}
            stem.with_suffix(".yaml").write_text(
                yaml.safe_dump({full_name: {"ros__parameters": values}}, default_flow_style=None)
            )
            files = [*files, stem.with_suffix(".yaml")]
        program = f"import sys; sys.argv[0] = {program_name!r}; from {module} import main; main()"
        command = [*prefix, sys.executable, "-c", program, "--ros-args"]
        for source, target in {"__node": name, "__ns": namespace, **(remap or {})}.items():
            command += ["-r", f"{source}:={target}"]
        for file in files:
            command += ["--params-file", str(file)]
        prctl = ctypes.CDLL(None).prctl
        with stem.with_suffix(".log").open("wb") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),  # no node outlives this process
            )
        self.nodes.append(NodeProcess(full_name, process, stem.with_suffix(".log"), may_exit))
        return self.nodes[-1]

    def wait_until[Result](
        self, condition: Callable[[], Result | None], description: str, timeout: float = 60.0
    ) -> Result:
        """Returns the first true result of `condition`. Raises on a timeout, or when a node exits."""
        deadline = time.monotonic() + timeout
        while not (result := condition()):
            for node in self.nodes:
                if node.process.poll() is not None and not node.may_exit:
                    raise node.make_exit_error() from ChildProcessError(node.log)
            if time.monotonic() > deadline:
                logs = "".join(node.log for node in self.nodes)
                raise GazeError(f"timed out after {timeout:g} s waiting for {description}") from TimeoutError(logs)
            time.sleep(0.01)
        return result

    def wait_until_ready(self, *nodes: NodeProcess, timeout: float = 240.0) -> None:
        """Waits until these nodes, or all, report on /diagnostics. A first start compiles kernels and takes a while."""
        pending = nodes or [node for node in self.nodes if node.process.poll() is None or not node.may_exit]
        for node in pending:
            self.probe.statuses.pop(node.name, None)
        for node in pending:
            self.wait_until(lambda node=node: self.get_status(node), f"{node.name} to start", timeout)  # type: ignore[misc]

    def get_status(self, node: NodeProcess) -> DiagnosticStatus | None:
        return self.probe.statuses.get(node.name)

    def stop(self) -> None:
        for node in self.nodes:
            node.process.send_signal(signal.SIGINT)
        for node in self.nodes:
            node.stop()


@contextlib.contextmanager
def _reserve_domain() -> Iterator[int]:
    """A domain in which nothing on this host runs, so that no command can reach a real head.

    DDS gives each domain 250 UDP ports from 7400. We try those of its first participants, and hold the last as a lock.
    """
    for domain in random.SystemRandom().sample(range(20, 101), 81):
        with contextlib.ExitStack() as sockets:
            try:
                for offset in (249, 0, *range(10, 74, 2)):
                    port = sockets.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
                    port.bind(("127.0.0.1", 7400 + 250 * domain + offset))
                    if offset != 249:
                        port.close()
            except OSError:
                continue
            yield domain
            return
    raise GazeError("every ROS domain from 20 to 100 is in use on this host")


@contextlib.contextmanager
def _isolate_environment(domain: int, log_directory: Path) -> Iterator[None]:
    saved = os.environ.copy()
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI", *PROFILE_VARIABLES):
        os.environ.pop(name, None)
    os.environ.update(
        ROS_DOMAIN_ID=str(domain),
        ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
        ROS_LOG_DIR=str(log_directory),
        OMP_NUM_THREADS="1",
        OPENBLAS_NUM_THREADS="1",
    )
    os.environ.update(get_dds_environment())
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)
