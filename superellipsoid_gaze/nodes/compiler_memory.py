"""Takes numba's compiler out of a node's resident set, once every kernel has been loaded."""

import ctypes
import mmap
import re
from pathlib import Path

# In /proc/self/smaps: the addresses of a read-only mapping of LLVM, and how much of it differs from the file.
_MAPPING = re.compile(
    rb"^(\w+)-(\w+) r-[x-]p .*/lib(?:llvmlite|LLVM).*\n(?:.*\n)*?Anonymous: +(\d+)(?:.*\n)*?Swap: +(\d+)", re.MULTILINE
)


def release_compiler_code() -> None:
    """Unmaps the pages of LLVM that equal its file. Linux maps them again if the compiler runs again."""
    for start, end, private_kb, swapped_kb in _MAPPING.findall(Path("/proc/self/smaps").read_bytes()):
        if private_kb == swapped_kb == b"0":
            address, length = int(start, 16), int(end, 16) - int(start, 16)
            ctypes.CDLL(None).madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
