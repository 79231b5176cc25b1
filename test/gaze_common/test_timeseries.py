import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaze_common.rotations import compute_head_rotation, make_pose_matrix, wrap_angle
from gaze_common.timeseries import PoseSeries, TimeSeries


@given(st.permutations(range(9)), st.floats(0, 8))
def test_a_steady_rotation_is_exact_across_the_wrap_in_any_order_of_samples(order, stamp):
    series = TimeSeries(2, angle_count=1)
    for index in [*order, order[0]]:
        series.add_sample(index, np.array([wrap_angle(2.0 * index), 5.0 * index]))
    angle, distance = series.get_value(stamp)
    assert series.stamps.tolist() == list(range(9)) and 3 in series and 3.5 not in series
    assert (wrap_angle(angle - 2 * stamp), distance) == pytest.approx((0, 5 * stamp), abs=1e-9)


def test_a_long_gap_is_interpolated_only_at_rest():
    series = TimeSeries(1, max_gap=0.5, max_hold=0.1)
    assert series.get_value(0) is None
    for stamp, value in ((0, 1.0), (2, 1.0), (4, 3.0)):
        series.add_sample(stamp, np.array([value]))
    assert [series.get_value(stamp) for stamp in (-0.2, -0.05, 1, 3, 3.95, 4.2)] == [None, 1, 1, None, 3, None]


def test_the_newer_half_of_the_capacity_is_kept():
    series = TimeSeries(1, capacity=10)
    for stamp in range(100):
        series.add_sample(stamp, np.array([stamp]))
        assert min(stamp + 1, 5) <= len(series) <= 10
        assert series.values[:, 0].tolist() == list(range(stamp + 1 - len(series), stamp + 1))


@given(st.floats(0, 1))
def test_poses_rotate_at_a_constant_rate_along_the_shortest_arc(fraction):
    series = PoseSeries()
    series.add_sample(0, make_pose_matrix(compute_head_rotation(2.0, 0.3), np.zeros(3)))
    series.add_sample(1, make_pose_matrix(compute_head_rotation(4.5, 0.3), np.ones(3)))
    expected = make_pose_matrix(compute_head_rotation(2 + 2.5 * fraction, 0.3), np.full(3, fraction))
    assert series.get_value(fraction) == pytest.approx(expected, abs=1e-9)
