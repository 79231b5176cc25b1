"""Closes a gripper on a true mesh in MuJoCo, and lifts it."""

import mujoco
import numpy as np
import trimesh

from active_gaze.simulator.stage import TABLE_TOP
from bench.grasp_scenes import GraspScene
from gaze_common.rotations import quaternion_from_rotation
from superellipsoid_gaze import Gripper

CELL, SKIN = 0.012, 0.002  # metres: the side and the thickness of the convex tiles that cover a true surface
DENSITY, MASS_RANGE = 600.0, (0.02, 1.0)  # kg/m^3, kg
CLOSING_SPEED, LIFT_SPEED, LIFT_HEIGHT, HOLD_TIME = 0.1, 0.3, 0.15, 0.2  # SI units
MODEL = """
<mujoco>
  <option timestep="0.002" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default>
    <geom friction="{friction} 0.002" condim="4" solref="0.005 1" solimp="0.99 0.999 0.001"/>
    <default class="finger"><joint type="slide" damping="{damping}" armature="1"/></default>
  </default>
  <asset>{tiles}</asset>
  <worldbody>
    <geom type="plane" size="0 0 1" pos="0 0 {table}"/>
    <body name="object" pos="{centre}">
      <freejoint/><inertial pos="0 0 0" mass="{mass}" diaginertia="{inertia}"/>{geoms}
    </body>
    <body>
      <joint name="lift" type="slide" axis="0 0 1"/><inertial pos="0 0 0" mass="2" diaginertia="1 1 1"/>
      <body name="hand">
        <geom type="box" {boxes[2]}/>
        <body><joint name="a" class="finger" axis="0 -1 0"/><geom type="box" {boxes[0]}/></body>
        <body><joint name="b" class="finger" axis="0 1 0"/><geom type="box" {boxes[1]}/></body>
      </body>
    </body>
  </worldbody>
  <equality><joint joint1="a" joint2="b" solref="0.005 1"/></equality>
  <actuator><position joint="lift" kp="20000" kv="500"/><motor joint="a"/><motor joint="b"/></actuator>
</mujoco>
"""


def format_numbers(values: np.ndarray) -> str:
    return " ".join(f"{value:.6g}" for value in np.ravel(values).tolist())


class LiftTrial:
    """One object of a scene. MuJoCo collides convex shapes only, so the true surface is cut into small tiles."""

    def __init__(self, truth: GraspScene, index: int, gripper: Gripper) -> None:
        self._truth, self._gripper, mesh = truth, gripper, truth.meshes[index]
        points, normals = truth.points[truth.owners == index], truth.normals[truth.owners == index]
        centre, sides = points.mean(axis=0), np.hstack([normals, -normals]).argmax(axis=1)
        cells = np.unique(np.column_stack([np.floor(points / CELL), sides]), axis=0, return_inverse=True)[1].ravel()
        tiles = [np.flatnonzero(cells == cell) for cell in np.flatnonzero(np.bincount(cells) >= 4)]
        tiles = [np.vstack([points[rows], points[rows] - SKIN * normals[rows].mean(axis=0)]) for rows in tiles]
        mass = np.clip(DENSITY * abs(trimesh.Trimesh(mesh.vertices, mesh.faces).volume), *MASS_RANGE)
        text = MODEL.format(
            friction=gripper.friction,
            damping=gripper.force / CLOSING_SPEED,
            tiles="".join(f'<mesh name="{k}" vertex="{format_numbers(t - centre)}"/>' for k, t in enumerate(tiles)),
            geoms="".join(f'<geom type="mesh" mesh="{k}"/>' for k in range(len(tiles))),
            table=TABLE_TOP[2],
            centre=format_numbers(centre),
            mass=mass,
            inertia=format_numbers(mass * (points.var(axis=0).sum() - points.var(axis=0))),
            boxes=[f'pos="{format_numbers(c)}" size="{format_numbers(s)}"' for c, s in gripper.compute_boxes()],
        )
        self._model, self._centre = mujoco.MjModel.from_xml_string(text), centre

    def lift_object(self, pose: np.ndarray) -> bool:
        """Returns whether the approach touches nothing, and the object then hangs clear of the table."""
        if self._truth.find_collision(pose, self._gripper):
            return False
        model, hand = self._model, self._model.body("hand")
        hand.pos, hand.quat = pose[:3, 3], np.roll(quaternion_from_rotation(pose[:3, :3]), 1)
        hand.sameframe = hand.simple = 0
        data, closing_time = mujoco.MjData(model), self._gripper.opening / 2 / CLOSING_SPEED + 0.05
        mujoco.mj_setConst(model, data)
        while data.time < closing_time + LIFT_HEIGHT / LIFT_SPEED + HOLD_TIME:
            data.ctrl = np.clip((data.time - closing_time) * LIFT_SPEED, 0, LIFT_HEIGHT), *2 * [self._gripper.force]
            mujoco.mj_step(model, data)
        is_on_table = (data.contact.geom == 0).any()
        return bool(not is_on_table and data.body("object").xpos[2] > self._centre[2] + LIFT_HEIGHT / 4)
