"""The interface of a method that turns a frame into a pose."""

from collections.abc import Mapping
from typing import ClassVar, Protocol, runtime_checkable

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.rig import Rig
from pan_tilt_pose.methods.network import Network
from pan_tilt_pose.pose import Estimate, Observation, Pose


class Method(Protocol):
    """A trained, immutable pipeline. `PoseMap` validates its input: frames are grey, uint8 and of the map's size."""

    name: ClassVar[str]  # its key in `pose_map.METHOD_CLASSES`

    @property
    def network(self) -> Network:
        """The network that takes an observation's features."""

    @property
    def image_signs(self) -> Array | None:
        """See `Estimate.image_signs`. None without a calibrated rig."""

    def extract_observation(self, grey: Array) -> Observation:
        """Reduces a frame to what `estimate_pose` needs."""

    def estimate_pose(self, observation: Observation, prior: Pose | None = None) -> Estimate:
        """`prior` is a finite predicted pose. It is tried first, and is never evidence."""

    def compute_similarity(self, observation: Observation) -> float:
        """Returns a cheap, unverified similarity of the frame to the map's views, from 0 to 1."""

    def render_edges(self, grey: Array) -> Array:
        """Returns a 2D uint8 image of the edges that the features are computed from."""

    def warm_up(self) -> None:
        """Compiles or loads every kernel that `extract_observation` and `estimate_pose` can call."""

    def describe_training(self) -> list[str]:
        """Returns the results of training, one sentence an item."""

    def to_arrays(self) -> dict[str, Array]:
        """Returns arrays of numbers or text. The names `format`, `version`, `method` and `frame_size` are reserved."""

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Method":
        """Inverts `to_arrays`. A KeyError, IndexError, TypeError or ValueError means that the map is damaged."""


@runtime_checkable
class CalibratedMethod(Protocol):
    """A method that knows its lens and mount. `PoseMap` adds the frame's lens to its estimates."""

    @property
    def rig(self) -> Rig: ...


@runtime_checkable
class DeferringMethod(Protocol):
    """A method that warms up on its first frame, unless told not to."""

    def defer_warm_up(self) -> None: ...
