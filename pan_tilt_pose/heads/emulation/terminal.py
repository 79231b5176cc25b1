"""A pseudo-terminal, which a driver opens like any serial port."""

import os
import select
import threading
import tty
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gaze_common.errors import GazeError


class PseudoTerminal:
    """Until it is closed, a thread answers what is written to `port` with `respond(bytes)`."""

    def __init__(self, respond: Callable[[bytes], bytes], symlink: str | Path | None = None) -> None:
        """With `symlink`, that path is the port. It may replace a link to another pseudo-terminal, and nothing else."""
        self._respond = respond
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self._device = Path(os.ttyname(self._slave))
        self._symlink = Path(symlink) if symlink else None
        self.port = str(symlink or self._device)
        if self._symlink:
            self._create_symlink(self._symlink)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve_requests, daemon=True)
        self._thread.start()

    def send(self, data: bytes) -> None:
        with suppress(BlockingIOError):  # as on a wire, unread data is lost
            os.write(self._master, data)

    def close(self) -> None:
        """A driver sees this as a disconnected device."""
        if self._closing.is_set():
            return
        self._closing.set()
        self._thread.join()
        if self._symlink and self._symlink.is_symlink() and self._symlink.readlink() == self._device:
            self._symlink.unlink()
        os.close(self._master)
        os.close(self._slave)

    def _create_symlink(self, symlink: Path) -> None:
        try:
            if symlink.is_symlink() and symlink.readlink().parent == self._device.parent:
                symlink.unlink()
            symlink.symlink_to(self._device)
        except OSError as error:
            os.close(self._master)
            os.close(self._slave)
            raise GazeError(f"cannot put the emulated head's port at {symlink}: {error.strerror}") from error

    def _serve_requests(self) -> None:
        while not self._closing.is_set():
            if select.select([self._master], [], [], 0.1)[0]:
                self.send(self._respond(os.read(self._master, 4096)))
