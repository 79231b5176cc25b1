"""The planner's strategy, stop criteria and travel costs."""

import math
from dataclasses import dataclass, field

from gaze_common.errors import GazeError
from superellipsoid_gaze.grasping.gripper import Gripper

STRATEGIES = ("lookahead", "peak", "ascent", "grasp")
RANGES = {
    **dict.fromkeys(("coverage", "least_gain", "least_decrease", "grasp_probability"), (0, 1)),
    **dict.fromkeys(("travel_cost", "turn_cost"), (0, math.inf)),
    "patience": (1, math.inf),
}


@dataclass(frozen=True)
class PlanOptions:
    """`lookahead` seeks unseen surface, three views ahead. `peak` and `ascent` follow the improvement map.

    `grasp` seeks the view that most raises the probability of the best grasp.
    """

    strategy: str = "lookahead"
    coverage: float = 0.99  # lookahead stops when this fraction of the surface has been seen,
    least_gain: float = 0.01  # or when no view would add this fraction of an object's surface,
    patience: int = 3  # or when this many views in a row did not
    least_decrease: float = 0.1  # the others stop when a view changes the mean of U by a smaller fraction
    travel_cost: float = 0.1  # cost per metre, in views
    turn_cost: float = 0.02  # cost per radian, in views
    target: int = -1  # grasp: the id of the object to grasp, or -1 for every object
    grasp_probability: float = 0.9  # grasp stops when the best grasp of each target reaches this
    gripper: Gripper = field(default_factory=Gripper)

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise GazeError(f"strategy must be one of {', '.join(STRATEGIES)}, not {self.strategy!r}")
        for name, (low, high) in RANGES.items():
            if not low <= getattr(self, name) <= high:
                raise GazeError(f"{name} must lie between {low:g} and {high:g}, but is {getattr(self, name)}")
