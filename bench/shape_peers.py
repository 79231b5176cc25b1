"""One superellipsoid: our fit beside its peers on the same clouds, how its time grows, and what its shells hold.

A peer is named as module:function. It takes (N, 3) points and returns semi-axes, (e1, e2) and a 4x4 pose.
"""

import argparse
import pkgutil
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from active_gaze.simulator.objects import Mesh
from gaze_common.formats.meshes import read_mesh
from gaze_common.progress import show_progress
from gaze_common.rotations import make_pose_matrix
from superellipsoid_gaze import Scan, Superellipsoid, fit

sys.path.append(str(Path(__file__).parents[1] / "test"))
from support import solids, tabletops

CONDITIONS = [(views, outliers) for views in (0, 2, 1) for outliers in (0.0, 0.4)]
CASES = 20  # for each condition
SUCCESS = 0.02  # bound of `compute_surface_error`


def fit_with_scipy(points):
    """D4 with a Cauchy loss and numerical derivatives, once with each principal axis as z."""
    middle = np.median(points, axis=0)
    axes = np.linalg.svd(points - middle, full_matrices=False)[2].T
    axes *= np.linalg.det(axes)

    def compute_residuals(p):
        body = (points - middle - p[8:]) @ Rotation.from_rotvec(p[5:8]).as_matrix()
        u, v, w = np.log(np.abs(body) / p[:3] + 1e-9).T
        log_f = np.logaddexp(p[4] / p[3] * np.logaddexp(2 * u / p[4], 2 * v / p[4]), 2 * w / p[3])
        return np.linalg.norm(body, axis=1) * -np.expm1(-p[3] / 2 * log_f)

    results, bounds = [], ([0.003] * 3 + [0.05] * 2 + [-9] * 6, [0.4] * 3 + [2] * 2 + [9] * 6)
    for shift in range(3):
        frame = np.roll(axes, shift, axis=1)
        size = np.quantile(np.abs((points - middle) @ frame), 0.8, axis=0).clip(0.01, 0.3)
        start = np.r_[size, 1, 1, Rotation.from_matrix(frame).as_rotvec(), 0, 0, 0]
        results.append(least_squares(compute_residuals, start, bounds=bounds, loss="cauchy", f_scale=3e-3, max_nfev=40))
    p = min(results, key=lambda result: result.cost).x
    return p[:3], p[3:5], make_pose_matrix(Rotation.from_rotvec(p[5:8]).as_matrix(), middle + p[8:])


PEERS = {"SciPy least_squares": fit_with_scipy}


def merge_points(scans):
    return np.vstack([scan.points for scan in scans])


def measure_time(fitter, scans):
    start = time.process_time()
    return fitter(scans), 1000 * (time.process_time() - start)


def compare_fitters(peers, cases, rng):
    fitters = {"ours": fit, "ours, points only": lambda scans: fit([Scan(merge_points(scans))])}
    fitters |= {
        name: lambda scans, peer=peer: Superellipsoid(*peer(merge_points(scans))) for name, peer in peers.items()
    }
    for fitter in fitters.values():  # compiles whatever needs it
        fitter(solids.observe_shape(solids.sample_shape(rng), 1, rng))
    results = []
    for views, outliers in show_progress(CONDITIONS * cases, "Fitting"):
        truth = solids.sample_shape(rng)
        scans = solids.observe_shape(truth, views, rng, outliers)
        fits = [measure_time(fitter, scans) for fitter in fitters.values()]
        results.append(
            [
                (100 * (solids.compute_surface_error(truth, model) < SUCCESS), milliseconds)
                for model, milliseconds in fits
            ]
        )
    successes, times = np.reshape(results, (cases, len(CONDITIONS), len(fitters), 2)).T
    headings = "".join(f"{views or 'all':>5}/{outliers:.0%}".rjust(9) for views, outliers in CONDITIONS)
    print(f"{'Success %, views/outliers':28}{headings}{'overall':>9}{'median ms':>11}{'mean ms':>9}{'x ours':>8}")
    for name, success, cpu_ms in zip(fitters, successes, times, strict=True):
        rates = "".join(f"{rate:9.1f}" for rate in (*success.mean(axis=1), success.mean()))
        median = np.median(cpu_ms)
        print(f"{name:28}{rates}{median:11.2f}{cpu_ms.mean():9.2f}{median / np.median(times[0]):8.1f}")


def benchmark_scaling(rng):
    print(f"\n{'Points':>10}{'ms':>8}{'extra MB':>10}")
    truth = solids.make_upright_shape((0.04, 0.06, 0.09), (0.4, 1))
    for count in (100, 1_000, 10_000, 100_000, 1_000_000, 3_000_000):
        points = rng.normal(truth.project(rng.normal(size=(count, 3))), solids.NOISE)
        cpu_ms = [measure_time(lambda raw: fit([Scan(raw)]), points)[1] for _ in range(5)]
        tracemalloc.start()
        model = fit([Scan(points)])
        print(f"{count:10,}{np.median(cpu_ms):8.2f}{tracemalloc.get_traced_memory()[1] / 1e6:10.1f}")
        tracemalloc.stop()
    surface = model.surface(500).points
    print(f"shell() at 500 points: {np.median([measure_time(model.shell, surface)[1] for _ in range(50)]):.2f} ms")


def benchmark_shells(meshes, cases, rng):
    def sample_case(views):
        truth = solids.sample_shape(rng)
        return solids.observe_shape(truth, views, rng), truth.sample(300, rng)

    sources = {"superellipsoids": (sample_case, 5 * cases)}
    for name, mesh in meshes.items():
        surface = tabletops.sample_mesh_surface(mesh, 300, rng)
        sources[name] = (
            lambda views, mesh=mesh, surface=surface: (solids.observe_mesh(mesh, views, rng), surface),
            cases,
        )
    print("\n% of the true surface in the 95% shell: honest (its thickness over the 95% error) / textbook; ms a fit")
    print(f"{'Views':20}" + "".join(f"{views:>20}" for views in (1, 2, 4)) + f"{'ms':>7}")
    for name, (source, count) in sources.items():
        row, cpu_ms = "", []
        for views in (1, 2, 4):
            figures = []
            for scans, surface in (source(views) for _ in range(count)):
                honest, milliseconds = measure_time(fit, scans)
                cpu_ms.append(milliseconds)
                figures.append([solids.score_shell(m, surface) for m in (honest, fit(scans, shell="textbook"))])
            in_shell, thickness = 100 * np.mean(figures, axis=0)[:, 1], np.median(figures, axis=0)[0, 2]
            row += f"{in_shell[0]:.0f} ({thickness:.1f}) / {in_shell[1]:.0f}".rjust(20)
        print(f"{name:20}{row}{np.median(cpu_ms):7.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", nargs="*", type=Path, help="in metres; for the shells, instead of built-in shapes")
    parser.add_argument("--peer", action="append", default=[], metavar="MODULE:FUNCTION")
    parser.add_argument("--cases", type=int, default=CASES, help="for each condition")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    peers = PEERS | {name: pkgutil.resolve_name(name) for name in arguments.peer}
    compare_fitters(peers, arguments.cases, rng)
    benchmark_scaling(rng)
    meshes = {path.stem: solids.centre_mesh(Mesh(*read_mesh(path))) for path in arguments.meshes}
    benchmark_shells(meshes or solids.make_household_meshes(), max(arguments.cases // 2, 1), rng)


if __name__ == "__main__":
    main()
