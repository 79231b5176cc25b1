"""Small aligned maps, trained once for all the tests that use them."""

from functools import cache

import numpy as np
from support.views import make_grid_deg, make_survey

from pan_tilt_pose import train

SMALL_GRID = make_grid_deg(np.linspace(-39, 39, 5), (-13.5, 0, 13.5))


@cache
def get_small_survey():
    return make_survey(SMALL_GRID, calibrated=False)


@cache
def get_small_map():
    """Room 0 over 78 by 27 degrees, from 15 views and no calibration."""
    return train(get_small_survey())


def compute_error_deg(estimate, angles_deg):
    return np.linalg.norm((np.degrees([estimate.pan, estimate.tilt]) - angles_deg + 180) % 360 - 180)
