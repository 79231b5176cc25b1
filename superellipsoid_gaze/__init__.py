"""Superellipsoid models of range scans, their uncertainty, next-best-view planning and grasps."""

from superellipsoid_gaze.export.files import export_scene
from superellipsoid_gaze.fitting.fit import describe, fit, warm_up
from superellipsoid_gaze.grasping.grasps import Grasp, GraspPlan, plan_grasps
from superellipsoid_gaze.grasping.gripper import Gripper
from superellipsoid_gaze.planning.options import PlanOptions
from superellipsoid_gaze.planning.planner import Plan, Planner, next_view
from superellipsoid_gaze.planning.robots import Arm, FixedHead, HeadLimits, MobileBase
from superellipsoid_gaze.planning.sensor import Sensor
from superellipsoid_gaze.scene.scene import Body, Scene
from superellipsoid_gaze.scene.scene_fit import fit_parts, fit_scene
from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.plane import Plane
from superellipsoid_gaze.shapes.support import Support
from superellipsoid_gaze.storage import load_scene, save_scene

__all__ = [
    "Arm",
    "Body",
    "FixedHead",
    "FreeSpace",
    "Grasp",
    "GraspPlan",
    "Gripper",
    "HeadLimits",
    "MobileBase",
    "Model",
    "Plan",
    "PlanOptions",
    "Plane",
    "Planner",
    "Scan",
    "Scene",
    "Sensor",
    "Superellipsoid",
    "Support",
    "describe",
    "export_scene",
    "fit",
    "fit_parts",
    "fit_scene",
    "load_scene",
    "next_view",
    "plan_grasps",
    "save_scene",
    "warm_up",
]
