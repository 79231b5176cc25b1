"""Tells which surfaces of one view belong to a vessel. Its front wall occludes its inside, so they seldom touch."""

import numpy as np

from superellipsoid_gaze.scene.observation import MAX_GROUNDED_CLEARANCE, MIN_FIT_SURFELS, Observation

MAX_HANDLE_RADIUS = 2.2  # rim radii from the axis
MAX_HANDLE_FRACTION = 0.45  # of the vessel's area
MIN_HANDLED_DEPTH = 0.6  # rim radii: a plate has no handle


def is_vessel(region: Observation) -> bool:
    """Returns whether `region` is mostly the inside of a vessel."""
    if len(region.points) < 2 * MIN_FIT_SURFELS or region.rim is None:
        return False
    return bool(np.mean(region.rim.to_cylindrical(region.points, region.normals)[2] < 0.05) > 0.5)


def is_wall_of(region: Observation, vessel: Observation) -> bool:
    """Returns whether `region` is a wall, the rim, the floor or the handle of `vessel`. Lengths are in rim radii."""
    rim = vessel.rim
    assert rim is not None
    heights, radii, leans = rim.to_cylindrical(region.points, region.normals)
    heights, radii, slack = heights / rim.radius, radii / rim.radius, 2 * vessel.width / rim.radius
    if heights.max() > 0.3 + slack:
        return False
    own_heights, height = (vessel.points - rim.centre) @ rim.axis / rim.radius, np.median(heights)
    if np.mean(radii < 1.2 + slack) < 0.8:  # a handle is small, and off the ground
        is_small = region.area < MAX_HANDLE_FRACTION * vessel.area and radii.max() < MAX_HANDLE_RADIUS
        is_raised = heights.min() > -2.5 and region.clearance > MAX_GROUNDED_CLEARANCE / 2
        return bool(is_small and is_raised and np.ptp(own_heights) > MIN_HANDLED_DEPTH)

    # An outer wall reaches the rim, or surrounds the inner one; an object in or under the vessel does neither.
    is_outer = heights.max() > -0.3 - slack or (np.median(radii) > 0.8 and height > own_heights.min())
    if (is_outer or np.median(leans) < -0.15) and np.mean(radii > 0.5) > 0.8:
        tangential = 1 - (region.normals @ rim.axis) ** 2 - leans**2
        return bool(np.median(tangential) < 0.15)

    # The floor is level, and no higher than the visible wall's lower end.
    return bool(np.abs(heights - min(own_heights.min(), height)).max() < slack + 0.05 and radii.max() < 1)
