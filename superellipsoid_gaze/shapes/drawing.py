"""Meshes of a model, shaded by U, and of its shell. RViz and the reports both use them."""

from typing import NamedTuple

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.shapes.model import Model
from superellipsoid_gaze.shapes.plane import Plane

U_RANGE = (1e-4, 2e-2)  # metres; fixed, so that pictures of different views compare
COLOURS = np.array([(38, 84, 168), (42, 176, 178), (244, 214, 74), (222, 62, 44)])  # RGB, from low to high uncertainty


class ShadedMesh(NamedTuple):
    vertices: Array
    faces: Array
    normals: Array
    uncertainty: Array  # U at each vertex
    shell: Array  # the vertices of the shell's outer side


def build_shaded_mesh(model: Model, divisions: int, confidence: float, support: Plane | None) -> ShadedMesh:
    vertices, faces = model.mesh(divisions)
    normals = model.normals(vertices)
    shell = vertices + normals * model.shell(vertices, confidence)[:, None]
    if support is not None:  # nothing can be below it
        shell -= support.normal * support.compute_heights(shell).clip(max=0)[:, None]
    return ShadedMesh(vertices, faces, normals, model.uncertainty(vertices), shell)


def normalise_uncertainty(uncertainty: Array) -> Array:
    """Maps U logarithmically from U_RANGE to [0, 1]."""
    return np.asarray(np.log(np.clip(uncertainty, *U_RANGE) / U_RANGE[0]) / np.log(U_RANGE[1] / U_RANGE[0]))


def apply_colour_map(shades: Array) -> Array:
    """Returns (N, 3) RGB in [0, 1]."""
    return np.column_stack([np.interp(shades, np.linspace(0, 1, len(COLOURS)), channel) for channel in COLOURS.T / 255])
