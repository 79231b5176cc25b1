"""The planner node's parameters, and the planner and robot that they describe."""

import math
from dataclasses import dataclass, fields

import numpy as np

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.nodes.settings import JointSettings, define_setting
from superellipsoid_gaze.grasping.gripper import Gripper
from superellipsoid_gaze.planning.explorer import MAX_VIEWS
from superellipsoid_gaze.planning.options import STRATEGIES, PlanOptions
from superellipsoid_gaze.planning.robots import Arm, FixedHead, HeadLimits, MobileBase, ViewProvider
from superellipsoid_gaze.planning.sensor import Sensor
from superellipsoid_gaze.scene.options import DEPTH_BIAS, SceneOptions


def _to_degrees(angles: tuple[float, float]) -> tuple[float, float]:
    return round(math.degrees(angles[0]), 6), round(math.degrees(angles[1]), 6)


def _to_radians(angles: tuple[float, float]) -> tuple[float, float]:
    return math.radians(angles[0]), math.radians(angles[1])


@dataclass(frozen=True)
class PlannerSettings(JointSettings):
    fixed_frame: str = define_setting(
        "world", "Frame in which the scene stands still, z up. A sensor_pose brings its own"
    )
    sensor_frame: str = define_setting("", "The sensor's optical frame in tf, if its messages are in another frame")
    head_frame: str = define_setting("head_base", "Frame of the head's base in tf")

    min_range: float = define_setting(Sensor.min_range, "Nearer points are dropped, m", low=0.0)
    max_range: float = define_setting(Sensor.max_range, "Farther points are dropped, m", low=0.0)
    fov_deg: tuple[float, float] = define_setting(
        _to_degrees(Sensor.fov), "Field of view of a sensor of clouds, across and down", low=1.0, high=180.0
    )
    max_speed: float = define_setting(0.05, "Frames taken while moving faster are left out, m/s", low=0.0)
    max_turn_rate_deg: float = define_setting(5.0, "Frames taken while turning faster are left out, deg/s", low=0.0)
    max_pose_sigma_deg: float = define_setting(5.0, "Frames are left out while the gate's sigma exceeds this", low=0.0)
    max_views: int = define_setting(MAX_VIEWS, "Views kept; the most redundant is evicted", low=1, high=100)
    restart_on_change: bool = define_setting(True, "Replace a resting sensor's view when the scene changes")

    up: tuple[float, float, float] = define_setting(
        (0.0, 0.0, 0.0), "Against gravity, in the fixed frame; zeros if unknown"
    )
    workspace: tuple[float, float, float, float, float, float] = define_setting(
        6 * (0.0,), "Lowest, then highest x, y, z of the box in which objects are modelled, m; zeros for none"
    )
    label_field: str = define_setting("", "Field of the clouds that holds instance ids from your own segmenter")
    depth_bias: float = define_setting(
        DEPTH_BIAS, "Sigma of the sensor's systematic error, over the range", low=0.0, high=0.1
    )
    scene_file: str = define_setting("", "A models.json that is saved after each fit, and resumed from at the start")

    robot: str = define_setting("arm", "What carries the sensor", choices=("arm", "mobile_base", "fixed_head"))
    follow: bool = define_setting(False, "Turn the head to each next view, through head/command", mutable=True)
    standoff: float = define_setting(0.0, "Distance of views from an object's centre, m; 0 fits it in view", low=0.0)
    shoulder: tuple[float, float, float] = define_setting(
        Arm.shoulder, "Centre of the arm's reach in the fixed frame, m"
    )
    reach: float = define_setting(0.0, "How far the arm holds the sensor from its shoulder, m; 0 for no limit", low=0.0)
    base_clearance: float = define_setting(
        MobileBase.clearance, "Radius of free floor that the base needs, m", low=0.05
    )
    pan_limits_deg: tuple[float, float] = define_setting(
        _to_degrees(HeadLimits.pan), "Lowest and highest pan of a view", low=-360.0, high=360.0, interval=True
    )
    tilt_limits_deg: tuple[float, float] = define_setting(
        _to_degrees(HeadLimits.tilt), "Lowest and highest tilt of a view", low=-90.0, high=90.0, interval=True
    )
    view_timeout: float = define_setting(
        30.0, "A view is given up when the sensor rests this long elsewhere, s", low=0.1
    )

    strategy: str = define_setting(PlanOptions.strategy, "How the next view is chosen", choices=STRATEGIES)
    coverage: float = define_setting(PlanOptions.coverage, "Stop when this fraction has been seen", low=0.0, high=1.0)
    least_gain: float = define_setting(
        PlanOptions.least_gain, "Fraction of an object that a view must add", low=1e-4, high=1.0
    )
    patience: int = define_setting(PlanOptions.patience, "Stop after this many views in a row that add nothing", low=1)
    least_decrease: float = define_setting(
        PlanOptions.least_decrease, "peak and ascent stop when mean U changes by a lower fraction", low=0.0, high=1.0
    )
    travel_cost: float = define_setting(PlanOptions.travel_cost, "Cost of a metre of travel, in views", low=0.0)
    turn_cost: float = define_setting(PlanOptions.turn_cost, "Cost of a radian of rotation, in views", low=0.0)
    confidence: float = define_setting(0.95, "Confidence of the published shells", low=0.01, high=0.999)

    target: int = define_setting(
        PlanOptions.target, "Id of the object that strategy grasp looks at; -1 for all", low=-1, mutable=True
    )
    grasp_probability: float = define_setting(
        PlanOptions.grasp_probability, "Strategy grasp stops at this probability", low=0.0, high=1.0
    )
    gripper_opening: float = define_setting(Gripper.opening, "Distance between the open fingers, m")
    gripper_finger_width: float = define_setting(Gripper.finger_width, "Along the gripper's x, m")
    gripper_finger_thickness: float = define_setting(Gripper.finger_thickness, "Along its y, the closing direction, m")
    gripper_finger_length: float = define_setting(Gripper.finger_length, "Along its z, from the palm to the tips, m")
    gripper_tip_offset: float = define_setting(Gripper.tip_offset, "From a grasp's position to the tips, m")
    gripper_palm_width: float = define_setting(Gripper.palm_width, "Along x, m")
    gripper_palm_length: float = define_setting(Gripper.palm_length, "Along y, m")
    gripper_palm_depth: float = define_setting(Gripper.palm_depth, "Along z, m")
    gripper_approach: float = define_setting(Gripper.approach, "Length of the straight approach, m")
    gripper_friction: float = define_setting(Gripper.friction, "Coefficient between a finger and an object")
    gripper_force: float = define_setting(Gripper.force, "Of each finger, N")
    gripper_position_sigma: float = define_setting(Gripper.position_sigma, "Sigma of the arm's positioning error, m")

    def __post_init__(self) -> None:
        if self.follow and self.robot == "arm":
            raise GazeError("follow turns a head, so it needs robot:=fixed_head or robot:=mobile_base")

    @property
    def sensor(self) -> Sensor:
        return Sensor(_to_radians(self.fov_deg), self.min_range, self.max_range)

    @property
    def scene_options(self) -> SceneOptions:
        up, corners = np.array(self.up), np.reshape(self.workspace, (2, 3))
        return SceneOptions(up if up.any() else None, corners if corners.any() else None, depth_bias=self.depth_bias)

    @property
    def gripper(self) -> Gripper:
        return Gripper(**{entry.name: getattr(self, f"gripper_{entry.name}") for entry in fields(Gripper)})

    @property
    def options(self) -> PlanOptions:
        return PlanOptions(**{entry.name: getattr(self, entry.name) for entry in fields(PlanOptions)})

    def build_robot(
        self, pose: Array, angles: Array | None, head_base: Array | None, head_limits: HeadLimits | None
    ) -> ViewProvider:
        """Returns the robot whose sensor is at the 4x4 `pose`, given its head's angles, base and limits, if known."""
        limits = HeadLimits(_to_radians(self.pan_limits_deg), _to_radians(self.tilt_limits_deg))
        limits = limits.intersect_limits(head_limits or limits)
        if self.robot == "fixed_head":
            return FixedHead.from_sensor_pose(pose, angles, head_base, limits)
        if self.robot == "mobile_base":
            return MobileBase(float(pose[2, 3]), limits, self.standoff, self.base_clearance)
        return Arm(self.shoulder, self.reach or np.inf, self.standoff)
