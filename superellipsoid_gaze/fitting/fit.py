"""One superellipsoid from scans."""

from collections.abc import Sequence

import numpy as np

from gaze_common.errors import GazeError
from superellipsoid_gaze.fitting.problem import FitProblem, FitSolution
from superellipsoid_gaze.fitting.residuals import ALONG_RAY, D1, D2, D3, D4
from superellipsoid_gaze.fitting.search import (
    RETRY_SCHEDULES,
    convert_diamond_to_square,
    refine_reparameterisations,
    search_candidates,
)
from superellipsoid_gaze.fitting.uncertainty import build_honest_model, build_textbook_model
from superellipsoid_gaze.sensing.free_space import FreeSpace
from superellipsoid_gaze.sensing.point_set import PointSet
from superellipsoid_gaze.sensing.scan import Scan
from superellipsoid_gaze.shapes.geometry import Superellipsoid
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.plane import Plane

METRICS = {"robust": ALONG_RAY, "D1": D1, "D2": D2, "D3": D3, "D4": D4}
SHELLS = ("honest", "textbook")


def fit(
    scans: Sequence[Scan] | PointSet,
    *,
    metric: str = "robust",
    shell: str = "honest",
    support: Plane | None = None,
    free_space: FreeSpace | None = None,
    start: Superellipsoid | None = None,
) -> Model:
    """Returns the superellipsoid that best explains `scans`, with its uncertainty. It is deterministic.

    The default metric ignores outliers; D1 to D4 are plain weighted least squares. The shape stays above `support`
    and out of `free_space`, which defaults to that of these scans. With `start` there is no search.
    """
    _check_choice("metric", metric, tuple(METRICS))
    _check_choice("shell", shell, SHELLS)
    problem = FitProblem(scans, support, free_space, keep_axes=start is not None)

    # Find the basin on a subsample, then refine on all points.
    candidates = search_candidates(problem.points, support) if start is None else problem.to_candidate(start)
    solution = problem.refine_solution(candidates)
    if problem.estimate_noise_exponent(solution):
        solution = problem.refine_solution(solution.candidates)

    # A pattern in the residuals may mean a wrong minimum.
    for schedule in RETRY_SCHEDULES if start is None else ():
        if solution.statistics.has_weak_pattern:
            others = search_candidates(problem.points, support, schedule, known=solution.candidates[0])
            solution = problem.compare_candidates(solution, others)
    if start is None and solution.statistics.is_near_optimum:
        others = refine_reparameterisations(solution.candidates[0], problem.blocks, problem.build_objective())
        solution = problem.compare_candidates(solution, others)

    # If the pattern remains, the object is no superellipsoid: down-weight its points against the priors.
    if solution.statistics.has_strong_pattern:
        solution = problem.refine_solution(solution.candidates, solution.statistics.redundancy)

    if start is None and len(square := convert_diamond_to_square(solution.candidates[0])):
        solution = problem.refine_solution(square, solution.statistics.redundancy)
    if metric != "robust":
        solution = problem.solve_least_squares(solution, METRICS[metric])
    return _build_model(problem, solution, METRICS[metric], shell)


def describe(
    shape: Superellipsoid,
    scans: Sequence[Scan] | PointSet,
    *,
    shell: str = "honest",
    support: Plane | None = None,
    free_space: FreeSpace | None = None,
    with_alternatives: bool = True,
) -> Model:
    """Returns a model with the uncertainty of `shape`, whose parameters are not changed."""
    _check_choice("shell", shell, SHELLS)
    problem = FitProblem(scans, support, free_space, keep_axes=True)
    solution = problem.evaluate_candidates(problem.to_candidate(shape))
    return _build_model(problem, solution, ALONG_RAY, shell, with_alternatives)


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise GazeError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def _build_model(
    problem: FitProblem, solution: FitSolution, metric: int, shell: str, with_alternatives: bool = True
) -> Model:
    if shell == "honest":
        return build_honest_model(problem, solution, with_alternatives)
    return build_textbook_model(problem, solution, metric)


def warm_up() -> None:
    """Compiles the kernels, or loads them from numba's cache."""
    box, origin = Superellipsoid(np.ones(3), np.full(2, 0.5), np.eye(4)), np.full(3, 5.0)
    points = box.surface(200).points
    model = fit([Scan(points, origin)])
    model.shell(points)
    model.cast(origin, points)
