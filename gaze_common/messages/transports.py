"""The topic names of image_transport. `ros2 launch` imports this, so it uses no library from pip."""

import posixpath

TRANSPORTS = ("/compressed", "/compressedDepth", "/zstd")


def strip_transport(topic: str) -> str:
    return posixpath.dirname(topic) if topic.endswith(TRANSPORTS) else topic
