"""Predicts the probability of an object's best grasp after each candidate view."""

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.grasping.grasps import MAX_GRASPS
from superellipsoid_gaze.grasping.gripper import Gripper
from superellipsoid_gaze.grasping.margins import rate_grasps
from superellipsoid_gaze.grasping.problem import GraspProblem, build_problem
from superellipsoid_gaze.grasping.samples import COLUMN_COUNT, LANES, NORMAL, SIGMA, SampleBlocks
from superellipsoid_gaze.grasping.search import search_grasps
from superellipsoid_gaze.planning.patches import SurfacePatches

SEEN_QUANTILE = 0.2  # of an object's U: the value to which a view lowers it
NORMAL_WEIGHT = 0.02  # metres: matches a sample to a patch on its own side of a thin part
COVERAGE_WEIGHT = 0.3  # probability that seeing all of an object is worth besides, since its model may be wrong


def forecast_grasps(
    patches: SurfacePatches, visibility: Array, unseen: Array, indices: list[int], gripper: Gripper, threshold: float
) -> tuple[Array, Array]:
    """Returns the best probability of each object in `indices`, and (M,) the total rise of those below `threshold`.

    `visibility` is (M, P), as from `SurfacePatches.compute_visibility`, and `unseen` (P,) as in `Coverage`.
    """
    scene, probabilities, gains = patches.scene, [], np.zeros(len(visibility))
    samples = SampleBlocks.from_scene(scene)
    for index in indices:
        problem, columns = build_problem(scene, samples, index, gripper), samples.get_columns(index)
        frames = search_grasps(problem, columns)[:MAX_GRASPS]
        probabilities.append(rate_grasps(problem, frames)[0].max(initial=0))
        if probabilities[-1] < threshold and (is_own := patches.object_indices == index).any():
            sample_patches = _match_patches(problem, patches, samples.origin)
            predicted = _predict_probabilities(problem, columns, frames, visibility, sample_patches)
            coverage = visibility[:, is_own] @ unseen[is_own] / patches.fractions[is_own].sum()
            gains += predicted - probabilities[-1] + COVERAGE_WEIGHT * coverage
    return np.array(probabilities), gains


def _match_patches(problem: GraspProblem, patches: SurfacePatches, origin: Array) -> Array:
    """Returns (B, LANES): the index of the patch that is nearest to each sample."""
    from scipy.spatial import KDTree

    samples = problem.values.reshape(-1, COLUMN_COUNT, LANES)[:, :SIGMA].transpose(0, 2, 1)
    tree = KDTree(np.hstack([patches.points - origin, NORMAL_WEIGHT * patches.normals]))
    return np.asarray(tree.query(samples * np.repeat([1, NORMAL_WEIGHT], NORMAL), eps=0.5)[1])


def _predict_probabilities(
    problem: GraspProblem, columns: Array, frames: Array, visibility: Array, sample_patches: Array
) -> Array:
    """Rates `frames`, and the grasps that would be best were all surface seen, with U lowered where each view sees."""
    problem = problem._replace(values=problem.values.copy())
    sigmas = problem.values[:, SIGMA * LANES : (SIGMA + 1) * LANES]
    prior = sigmas.copy()
    excess = (prior - np.quantile(columns[SIGMA], SEEN_QUANTILE)).clip(0)
    sigmas -= excess
    frames = np.concatenate([frames[:3], search_grasps(problem, columns)[:MAX_GRASPS]])
    probabilities = np.zeros(len(visibility))
    for view, row in enumerate(visibility):
        np.subtract(prior, excess * row.take(sample_patches), out=sigmas)
        probabilities[view] = rate_grasps(problem, frames)[0].max(initial=0)
    return probabilities
