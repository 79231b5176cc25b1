"""Decompression with a bound on the output."""

import sys
import zlib
from typing import Any

import lz4.frame

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
DECOMPRESSORS: dict[str, Any] = {
    "zstd": zstd.ZstdDecompressor,
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zlib": lambda: zlib.decompressobj(zlib.MAX_WBITS | 32),  # with a zlib or a gzip header
}


def decompress_prefix(data: bytes, codec: str, max_bytes: int) -> bytes:
    """Returns the first `max_bytes` of the output, or fewer if `data` is truncated. `max_bytes` is positive."""
    return bytes(DECOMPRESSORS[codec]().decompress(data, max_bytes))
