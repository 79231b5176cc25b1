import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.heads import make_config

from pan_tilt_pose.heads.closed_loop import ClosedLoop
from pan_tilt_pose.heads.head import AxisSpec
from pan_tilt_pose.heads.motion import LinearMotion

PERIOD = 1 / 30


class LoopSimulation:
    """A head with backlash and a camera delay of 0.3 s, in simulated time."""

    def __init__(self, backlash_deg=0.5, step_deg=0.026, noise_deg=0.005):
        joint = AxisSpec(math.radians(step_deg))
        self.mapping = make_config(limit_deg=60, speed_deg=60).make_mapping((joint, joint))
        self.loop = ClosedLoop(math.radians(15), 0.35)
        self.half_backlash, self.noise, self.random = (
            math.radians(backlash_deg / 2),
            noise_deg,
            np.random.default_rng(0),
        )
        self.time, self.gears, self.slip, self.moves = 0.0, np.zeros(2), np.zeros(2), []
        self.motion = LinearMotion(self.gears, self.gears, self.mapping.max_speed, 0.0)
        self.views = [self.gears] * 10

    def set_goal(self, goal_deg):
        self.move(self.loop.set_goal(np.radians(goal_deg), self.mapping))

    def move(self, target):
        target = self.mapping.convert_to_angles(self.mapping.convert_to_counts(target))
        self.motion = LinearMotion(self.motion.compute_position(self.time), target, self.motion.speeds, self.time)
        self.moves.append(np.degrees(target))

    def run(self, seconds, camera=lambda angles: angles, sigma=1e-4):
        """Returns the true angles at the end, in degrees."""
        for _ in range(round(seconds / PERIOD)):
            self.time += PERIOD
            motors = self.motion.compute_position(self.time)
            self.gears = np.clip(self.gears, motors - self.half_backlash, motors + self.half_backlash)
            self.views.append(self.gears + self.slip)
            if camera:
                noise = np.radians(self.random.normal(0, self.noise, 2))
                self.loop.add_measurement(self.time, camera(self.views[-10]) + noise, sigma)
            if (target := self.loop.compute_correction(self.time, motors, self.mapping)) is not None:
                self.move(target)
        return np.degrees(self.views[-1])


pairs = st.tuples(st.floats(-8, 8), st.floats(-8, 8))


@given(pairs, pairs, st.floats(0, 1), st.sampled_from([0.01, 0.026, 0.088, 0.3]))
def test_reaches_the_goal_through_backlash_and_slip_and_then_rests(goal, slip, backlash, step):
    simulation = LoopSimulation(backlash, step)
    simulation.set_goal(goal)
    simulation.run(3)
    simulation.slip = np.radians(slip)
    assert simulation.run(11) == pytest.approx(goal, abs=max(0.1, step) + 0.01)
    moves = len(simulation.moves)
    simulation.run(1)
    assert len(simulation.moves) == moves


def test_the_next_goal_compensates_for_the_slip():
    simulation = LoopSimulation(backlash_deg=0)
    simulation.slip = np.radians([6, -3])
    simulation.set_goal((10, 0))
    simulation.run(3)
    simulation.set_goal((-20, 5))
    assert simulation.run(1, camera=None) == pytest.approx((-20, 5), abs=0.1)


@pytest.mark.parametrize("measurement", [{"camera": None}, {"sigma": math.radians(2)}])
def test_a_covered_lens_or_an_uncertain_estimate_moves_nothing(measurement):
    simulation = LoopSimulation()
    simulation.set_goal((10, 0))
    simulation.run(3)
    moves, simulation.slip = len(simulation.moves), np.radians([5, 5])
    simulation.run(10, **measurement)
    assert len(simulation.moves) == moves


def test_nothing_moves_before_a_goal_or_after_a_halt():
    simulation = LoopSimulation()
    simulation.slip = np.radians([5, 5])
    simulation.run(2)
    simulation.set_goal((0, 0))
    simulation.loop.clear_goal()
    simulation.run(2)
    assert len(simulation.moves) == 1


@pytest.mark.parametrize(
    ("goal", "camera"),
    [
        ((1, 1), lambda angles: -angles),  # a map with the other signs
        ((10, 0), lambda _: np.radians([7, 0])),  # a frozen image
        ((10, 0), lambda _: np.radians([9.8, 0])),
        ((58, 0), lambda angles: angles - 0.1),  # a goal that a slip has put past the limit
    ],
)
def test_aborts_within_bounds_when_the_goal_is_unreachable(goal, camera):
    simulation = LoopSimulation()
    simulation.set_goal(goal)
    simulation.run(20, camera)
    assert "aborted" in simulation.loop.failure
    assert len(simulation.moves) <= 21
    assert np.abs(np.subtract(simulation.moves, goal)).max() <= 15.1


@pytest.mark.parametrize(("delay", "other_goal"), [(3, (10.5, 0)), (3, (-30, 10)), (0.15, (-30, 10))])
def test_yields_to_another_controller_and_keeps_the_slip(delay, other_goal):
    simulation = LoopSimulation(backlash_deg=0)
    simulation.slip = np.radians([2, 0])
    simulation.run(1)
    simulation.set_goal((12, 0))
    simulation.run(delay)
    simulation.move(np.radians(other_goal))
    move_count = len(simulation.moves)
    simulation.run(5)
    assert (len(simulation.moves), simulation.loop.state, simulation.loop.failure) == (move_count, "idle", "")
    assert np.degrees(simulation.loop.offset) == pytest.approx([-2, 0], abs=0.05)
