"""Message classes by name, for the nodes that pass messages between topics and bags."""

from importlib import import_module

from gaze_common.bags.reader import load_typestore
from gaze_common.errors import GazeError


def import_message_class(name: str) -> type:
    """Returns the class of a standard type, such as sensor_msgs/msg/Image."""
    if name not in load_typestore().types:
        raise GazeError(f"{name} is not a standard message type")
    module, _, class_name = name.replace("/", ".").rpartition(".")
    try:
        return getattr(import_module(module), class_name)
    except (ImportError, AttributeError) as error:
        raise GazeError(f"the message type {name} is not installed") from error
