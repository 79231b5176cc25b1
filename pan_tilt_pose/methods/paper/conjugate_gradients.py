"""Non-linear conjugate gradients, which torch.optim lacks."""

from collections.abc import Callable

import torch

from gaze_common.progress import show_progress

SUFFICIENT_DECREASE = 1e-4
MAX_BACKTRACKS = 20


def minimise_cost(cost: Callable[[torch.Tensor], torch.Tensor], start: torch.Tensor, update_count: int) -> torch.Tensor:
    """Runs Polak-Ribiere updates of a flat vector. Stops early if not even steepest descent lowers the cost."""
    weights, step_size = start, 1e-2
    value, gradient = _compute_value_and_gradient(cost, weights)
    direction = -gradient
    for _ in show_progress(range(update_count), "training"):
        directional_derivative = float(gradient @ direction)
        if directional_derivative >= 0:
            direction, directional_derivative = -gradient, -float(gradient @ gradient)
        # The line search: jump to the minimum of the parabola through one trial step, and backtrack if necessary.
        with torch.no_grad():
            curvature = float(cost(weights + step_size * direction)) - value - directional_derivative * step_size
        step_size *= (
            min(100.0, max(0.01, -directional_derivative * step_size / (2 * curvature))) if curvature > 0 else 4.0
        )
        for _ in range(MAX_BACKTRACKS):
            new_value, new_gradient = _compute_value_and_gradient(cost, weights + step_size * direction)
            if new_value < value + SUFFICIENT_DECREASE * step_size * directional_derivative:
                break
            step_size /= 3
        else:
            if torch.equal(direction, -gradient):
                break
            direction, step_size = -gradient, 1e-2
            continue
        weights = weights + step_size * direction
        momentum = max(0.0, float(new_gradient @ (new_gradient - gradient) / (gradient @ gradient)))
        value, gradient, direction = new_value, new_gradient, momentum * direction - new_gradient
    return weights


def _compute_value_and_gradient(
    cost: Callable[[torch.Tensor], torch.Tensor], weights: torch.Tensor
) -> tuple[float, torch.Tensor]:
    weights = weights.detach().requires_grad_()
    value = cost(weights)
    return value.item(), torch.autograd.grad(value, weights)[0]
