"""A learner for a live stream: it learns on a thread, and trains its network in another process."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from gaze_common.arrays import Array
from gaze_common.outputs import FileType, check_output, lock_output
from pan_tilt_pose.learning.learner import Learner, learned_path
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.pose import Fused

CHECKPOINT_PERIOD = 15.0  # seconds
RETRAIN_FRACTION = 0.1  # of the keyframes, that must be new to the network


class BackgroundLearner:
    """Holds a lock on the learned map. Only `close` blocks; a failure to save is raised by a later call."""

    def __init__(self, original: Path) -> None:
        self.path = learned_path(original)
        check_output(self.path, FileType.MAP, [original])
        with ExitStack() as resources:  # released at once if loading fails
            resources.enter_context(lock_output(self.path))
            self.learner = Learner.resume(original)
            self.learner.refresh()
            directory = resources.enter_context(tempfile.TemporaryDirectory(prefix="active_gaze_"))
            self._resources = resources.pop_all()
        self._retrained_path = Path(directory, "retrained.map")
        self._saved_count = self._trained_count = 0  # `added_count` at the last save, and at the last training
        self._checkpoint_time = time.monotonic()
        self._executor = ThreadPoolExecutor(1)
        self._job: Future[None] | None = None
        self._trainer: subprocess.Popen[bytes] | None = None
        sys.setswitchinterval(2e-4)  # by default, the thread could hold the GIL for 5 ms at each step of a frame

    def submit_frame(self, reduced: Array, fused: Fused, stamp: float) -> None:
        """Submits a frame to the learner, or drops it if the learner is busy."""
        if self._job is not None:
            if not self._job.done():
                return
            job, self._job = self._job, None
            job.result()
        if time.monotonic() > self._checkpoint_time + CHECKPOINT_PERIOD:
            self._checkpoint_time = time.monotonic()
            self._job = self._executor.submit(self._write_checkpoint)
        elif self.learner.is_candidate(fused, stamp):
            self._job = self._executor.submit(self.learner.learn, reduced, fused, stamp)

    def close(self) -> None:
        with self._resources:
            self._executor.shutdown()
            if self._trainer is not None:
                self._trainer.kill()
                self._trainer.wait()
            if self.learner.added_count > self._saved_count:
                self.learner.pose_map.save(self.path)

    def _write_checkpoint(self) -> None:
        """Installs a finished network, saves any changes, and starts the next training if one is due."""
        learner, network = self.learner, None
        if self._trainer is not None and self._trainer.poll() is not None:
            network = None if self._trainer.returncode else PoseMap.load(self._retrained_path).estimator.network
            self._trainer = None
        if network or learner.added_count > self._saved_count:
            learner.refresh(network)
            learner.pose_map.save(self.path)
            self._saved_count = learner.added_count
        untrained_count = learner.added_count - self._trained_count
        if self._trainer is None and untrained_count > RETRAIN_FRACTION * len(learner.keyframe_map.keyframes):
            self._trained_count = learner.added_count
            paths = str(self.path), str(self._retrained_path)
            command = [sys.executable, "-m", "pan_tilt_pose.learning.retrain", *paths]
            self._trainer = subprocess.Popen(command, start_new_session=True)  # so that Ctrl-C does not signal it
            os.setpriority(os.PRIO_PROCESS, self._trainer.pid, 19)
