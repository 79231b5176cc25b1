"""Triangles to pixels, in homogeneous coordinates so that nothing needs clipping."""

import math

import numpy as np

from gaze_common.arrays import Array
from gaze_common.kernels import compile_kernel


@compile_kernel(error_model="numpy")
def rasterise_triangles(corners: Array, faces: Array, texels: Array, inverse_depth: Array, u: Array, v: Array) -> None:
    """Writes each pixel's inverse depth and texture position into the float32 images `inverse_depth`, `u` and `v`.

    `corners` is (V, 3): depth times (column, row, 1). `faces` is (F, 3) indices; `texels` is (F, 3, 2).
    """
    height, width = inverse_depth.shape
    edges = np.empty((3, 3))  # row k dotted with (column, row, 1): corner k's barycentric weight over depth
    for face in range(len(faces)):
        top, bottom, behind_count = math.inf, -math.inf, 0
        for k in range(3):
            a, b = faces[face, (k + 1) % 3], faces[face, (k + 2) % 3]
            for axis in range(3):
                i, j = (axis + 1) % 3, (axis + 2) % 3
                edges[k, axis] = corners[a, i] * corners[b, j] - corners[a, j] * corners[b, i]
            row = corners[a, 1] / corners[a, 2]
            top, bottom, behind_count = min(top, row), max(bottom, row), behind_count + (corners[a, 2] <= 0)
        first = faces[face, 0]
        volume = edges[0, 0] * corners[first, 0] + edges[0, 1] * corners[first, 1] + edges[0, 2] * corners[first, 2]
        if behind_count == 3 or volume == 0:
            continue
        if behind_count:
            top, bottom = 0.0, float(height)
        for row in range(math.ceil(min(max(top, 0.0), height)), math.floor(max(min(bottom, height - 1), -1.0)) + 1):
            left, right = 0.0, width - 1.0
            w0 = dw = u0 = du = v0 = dv = 0.0
            for k in range(3):
                gradient, start = edges[k, 0] / volume, (edges[k, 1] * row + edges[k, 2]) / volume
                if gradient > 0:
                    left = max(left, -start / gradient - 1e-6)
                elif gradient < 0:
                    right = min(right, -start / gradient + 1e-6)
                elif start < 0:
                    right = -1.0
                s, t = texels[face, k, 0], texels[face, k, 1]
                w0, u0, v0 = w0 + start, u0 + start * s, v0 + start * t
                dw, du, dv = dw + gradient, du + gradient * s, dv + gradient * t
            if left > right:
                continue
            begin, end = math.ceil(left), math.floor(right) + 1
            inverse_depth_span, u_span, v_span = inverse_depth[row, begin:end], u[row, begin:end], v[row, begin:end]
            for step in range(end - begin):
                column = begin + step
                w = w0 + dw * column
                if w > inverse_depth_span[step]:
                    inverse_depth_span[step], u_span[step], v_span[step] = (
                        w,
                        (u0 + du * column) / w,
                        (v0 + dv * column) / w,
                    )
