"""Where a pan-tilt head points, from one image, gated against dead reckoning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pan_tilt_pose.gate import Gate as Gate
    from pan_tilt_pose.maps.pose_map import PoseMap as PoseMap
    from pan_tilt_pose.maps.training import train as train
    from pan_tilt_pose.pose import Estimate as Estimate
    from pan_tilt_pose.tracking import Tracker as Tracker

# Each public name's module. They load on first use, so that a head driver does not pay for OpenCV.
_MODULES = {
    "Estimate": "pose",
    "Gate": "gate",
    "PoseMap": "maps.pose_map",
    "Tracker": "tracking",
    "train": "maps.training",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
