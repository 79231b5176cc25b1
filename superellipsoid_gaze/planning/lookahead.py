"""Scores each view by the best sequence of three views that starts with it.

The view that sees most is often a poor one: it leaves a thin ring that takes three more views to close.
"""

import numpy as np

from gaze_common.arrays import Array

TARGET_UNSEEN = 0.06  # the target unseen fraction; or half of the present one, if that is less
MAX_SEARCH_VIEWS = 256  # the search is quadratic in this


def preselect_views(gains: Array, open_views: Array) -> Array:
    """Returns those of the indices `open_views` to search: the best, and an even sample of the rest."""
    if len(open_views) <= MAX_SEARCH_VIEWS:
        return open_views
    best, rest = np.split(open_views[np.argsort(-gains[open_views])], [MAX_SEARCH_VIEWS // 4])
    sample = np.linspace(0, len(rest) - 1, MAX_SEARCH_VIEWS - len(best)).astype(int)
    return np.concatenate([best, np.sort(rest)[sample]])


def estimate_view_counts(missed: Array, unseen: Array, first_travel: Array, travel: Array) -> Array:
    """Returns (M,): the expected number of views to finish, travel included, for each choice of the first.

    View m misses patch p with probability `missed[m, p]`. `unseen` (P,) is each patch's fraction, times the
    probability that it is still unseen; the goal is a sum of TARGET_UNSEEN. Travel to each view,
    `first_travel` (M,), and between views, `travel` (M, M), is counted in views.
    """
    views = np.arange(len(missed))
    after_one, target = missed * unseen, float(np.clip(unseen.sum() / 2, 1e-6, TARGET_UNSEEN))

    def estimate_remaining_cost(remaining: Array) -> Array:
        """Returns the probability that `remaining` needs another view, plus a term that grows with it."""
        return np.asarray(remaining**2 / (remaining**2 + target**2) + 2 * remaining)

    cost_after_one = estimate_remaining_cost(after_one.sum(axis=1))
    after_two = after_one @ missed.T
    cost_after_two = estimate_remaining_cost(after_two)
    two_view_cost = cost_after_two + travel * np.minimum(cost_after_one, 1)[:, None]

    def evaluate_with_view(other: Array) -> Array:
        return np.asarray(estimate_remaining_cost((after_one * missed[other]) @ missed.T))

    # Start from the best pair, then choose the third and the second view in turn, each given the other.
    second = two_view_cost.argmin(axis=1)
    for _ in range(2):
        weight = np.minimum(cost_after_two[views, second], 1)[:, None]
        third_cost = evaluate_with_view(second) + travel[second] * weight
        third = third_cost.argmin(axis=1)
        tour_cost = two_view_cost + evaluate_with_view(third) + travel[third] * weight
        second = tour_cost.argmin(axis=1)
    return np.asarray(1 + first_travel + cost_after_one + tour_cost[views, second])
