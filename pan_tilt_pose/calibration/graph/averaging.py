"""Every view's rotation from the edges between views: rotation averaging that closes a full revolution."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from gaze_common.arrays import Array
from pan_tilt_pose.calibration.graph.edges import Edge, project_to_rotations
from pan_tilt_pose.calibration.graph.features import View

MAGNIFICATIONS = np.exp(np.linspace(-0.3, 0.3, 61))  # of the edges' lens, that are tried
MAGNIFICATION_SIGMA = 0.15
EDGE_TOLERANCE = 0.03  # radians between a consistent edge and the spanning tree
DRIFT_RATE = 0.03  # what that tolerance grows by, per radian of the tree's path between the edge's views
INCONSISTENT_EDGE_COST = 9.0  # chi-square


class RotationGraph(NamedTuple):
    views: list[View]  # the largest connected component, in the given order
    rotations: Array  # (K, 3, 3) from each view's optical frame to that of the first
    edges: list[Edge]  # that agree with `rotations`
    tree: list[Edge]  # those of a spanning tree
    magnification: float  # of the edges' lens, with which the graph's cycles close


def average_rotations(views: Sequence[View], edges: Sequence[Edge], can_magnify: bool) -> RotationGraph:
    """Drops the edges that contradict a spanning tree.

    An error in focal length scales all angles, so the edge that closes a revolution would be dropped too. If
    `can_magnify`, the focal length is therefore the one under which most edges agree.
    """
    components = csgraph.connected_components(_build_adjacency(views, edges)[0], directed=False)[1]
    is_kept = components == np.bincount(components).argmax()
    views = list(compress(views, is_kept))
    edges = [edge for edge in edges if edge.inliers.source in views]
    adjacency, sources, targets = _build_adjacency(views, edges)
    is_in_tree = csgraph.minimum_spanning_tree(adjacency)[sources, targets] > 0

    vectors = Rotation.from_matrix([edge.rotation for edge in edges]).as_rotvec()
    lengths = np.linalg.norm(vectors, axis=1) + 1e-9
    tree = sparse.csr_array((lengths[is_in_tree], (sources[is_in_tree], targets[is_in_tree])), adjacency.shape)
    tolerances = EDGE_TOLERANCE + DRIFT_RATE * csgraph.shortest_path(tree, directed=False)[sources, targets]
    candidates = []
    for magnification in MAGNIFICATIONS if can_magnify else [1.0]:
        relative = Rotation.from_rotvec(vectors / (magnification, magnification, 1)).as_matrix()
        rotations = _solve_rotations(len(views), sources[is_in_tree], targets[is_in_tree], relative[is_in_tree])
        errors = np.linalg.norm(rotations[sources] - rotations[targets] @ relative, axis=(1, 2)) / 2**0.5 / tolerances
        cost = INCONSISTENT_EDGE_COST * np.minimum(errors**2, 1).sum()
        candidates.append((cost + (np.log(magnification) / MAGNIFICATION_SIGMA) ** 2, magnification, relative, errors))
    _, magnification, relative, errors = min(candidates, key=lambda candidate: candidate[0])
    kept = errors < 1
    rotations = _solve_rotations(len(views), sources[kept], targets[kept], relative[kept])
    return RotationGraph(
        views, rotations, list(compress(edges, kept)), list(compress(edges, is_in_tree)), float(magnification)
    )


def _build_adjacency(views: Sequence[View], edges: Sequence[Edge]) -> tuple[sparse.csr_array, Array, Array]:
    """Returns the matrix of inverse inlier counts, and each edge's source and target index."""
    indices = {view: index for index, view in enumerate(views)}
    sources, targets = np.array([(indices[edge.inliers.source], indices[edge.inliers.target]) for edge in edges]).T
    costs = [1 / edge.inlier_count for edge in edges]
    return sparse.csr_array((costs, (sources, targets)), (len(views), len(views))), sources, targets


def _solve_rotations(view_count: int, sources: Array, targets: Array, relative: Array) -> Array:
    """Solves `R[target].T = relative @ R[source].T` by linear least squares, with `R[0]` the identity."""
    shape, starts = (3 * len(sources), 3 * view_count), np.arange(len(sources) + 1)
    identities = np.tile(np.eye(3), (len(sources), 1, 1))
    matrix = sparse.bsr_array((relative, sources, starts), shape) - sparse.bsr_array(
        (identities, targets, starts), shape
    )
    normal = (matrix.T @ matrix).tocsc()
    transposes = np.vstack([np.eye(3), spsolve(normal[3:, 3:], -normal[3:, :3].toarray())])
    return project_to_rotations(transposes.reshape(-1, 3, 3).swapaxes(1, 2))
