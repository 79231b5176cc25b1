"""Neighbourhood operations against their definitions, and the voxel surface built on them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from support.tabletops import sample_mesh_surface

from active_gaze.simulator.objects import make_ellipsoid
from superellipsoid_gaze import Scan
from superellipsoid_gaze.sensing.neighbours import find_neighbours, fit_local_planes, label_components
from superellipsoid_gaze.sensing.point_set import PointSet, sample_indices
from superellipsoid_gaze.sensing.voxel_surface import VoxelSurface

generators = st.integers(0, 10_000).map(np.random.default_rng)


@given(generators, st.integers(11, 300))
def test_neighbours_are_the_nearest(rng, total):
    points = rng.normal(size=(total, 3)) * rng.choice([0, 0.01, 1], 3) + (0, 0, 1e4) + rng.random((total, 1))
    indices, distances = find_neighbours(points, 10)
    assert distances == pytest.approx(np.sort(cdist(points, points))[:, 1:11], abs=1e-9)
    assert np.linalg.norm(points[indices] - points[:, None], axis=2) == pytest.approx(distances, abs=1e-9)


@given(generators)
def test_local_planes_find_a_plane(rng):
    axes = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    points = (rng.random((200, 3)) * (1, 1, 0)) @ axes.T * 10.0 ** rng.integers(-3, 4)
    normals, roughness = fit_local_planes(points, find_neighbours(points, 10)[0])
    assert np.abs(normals @ axes[:, 2]) == pytest.approx(1)
    assert roughness.max() < 1e-6 * np.ptp(points)


@given(generators)
def test_components_are_the_connected_sets_largest_first(rng):
    neighbours, joined = rng.integers(60, size=(60, 3)), rng.random((60, 3)) < 0.25
    labels = label_components(neighbours, joined, np.ones(60, bool))
    rows, slots = np.nonzero(joined)
    adjacency = np.eye(60)
    adjacency[rows, neighbours[rows, slots]] = 1
    assert np.array_equal(labels[:, None] == labels, np.linalg.matrix_power(adjacency + adjacency.T, 60) > 0)
    assert np.all(np.diff(np.bincount(labels)) <= 0)


@given(st.integers(0, 10**7), st.integers(0, 3000))
def test_sampled_indices_are_distinct_and_in_range(total, count):
    indices = sample_indices(total, count)
    assert len(indices) == min(total, count)
    assert np.all(np.diff([-1, *indices, total]) > 0)


@pytest.mark.parametrize("lowest", [-1, 0])
def test_a_surface_faces_outwards_without_an_origin_and_estimates_its_noise(lowest):
    points = sample_mesh_surface(make_ellipsoid(0.05), 20_000, np.random.default_rng(0), 5e-4)
    surface = VoxelSurface.from_points(PointSet.from_scans([Scan(points[points[:, 2] > lowest])], 30_000), 1000)
    assert np.mean(np.sum(surface.normals * surface.points, axis=1) > 0.045) > 0.98
    assert surface.noise == pytest.approx(5e-4, rel=0.25)
    assert len(surface) * surface.spacing**2 == pytest.approx((2 - 2 * lowest) * np.pi * 0.05**2, rel=0.2)


@given(generators, st.floats(0.2, 0.99))
def test_a_subset_of_a_surface_has_its_own_nearest_neighbours(rng, fraction):
    surface = VoxelSurface.from_points(PointSet.from_scans([Scan(rng.random((2000, 3)) * (1, 1, 0))], 2000), 400)
    mask = rng.random(len(surface)) < fraction
    subset = surface.select_points(mask)
    assert np.array_equal(subset.points, surface.points[mask])
    assert np.array_equal(subset.points[subset.voxels], surface.points[surface.voxels[mask[surface.voxels]]])
    assert subset.distances == pytest.approx(np.sort(cdist(subset.points, subset.points))[:, 1:11])
    assert np.linalg.norm(subset.points[subset.neighbours] - subset.points[:, None], axis=2) == pytest.approx(
        subset.distances
    )
