"""A mutable set of parts, with its cost and the points assigned to each part."""

from collections.abc import Iterable, Sequence

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.parts.kernels import NEAR_LOSS
from superellipsoid_gaze.fitting.parts.scoring import Part, PartScorer

MAX_MEMBER_LOSS = NEAR_LOSS  # the loss up to which a point belongs to its best part
MIN_UNEXPLAINED_LOSS = 0.55 * NEAR_LOSS  # and that from which it may need another part
MIN_MEMBERS = 8


class PartSet:
    """Each part has an integer key, which `update_part` preserves."""

    def __init__(self, scorer: PartScorer) -> None:
        self.scorer, self.cost = scorer, scorer.compute_cost([])
        self.parts: dict[int, Part] = {}
        self._members: dict[int, Array] | None = None
        self._next_key = 0

    @property
    def members(self) -> dict[int, Array]:
        if self._members is None:
            owned = assign_points([part.losses for part in self.parts.values()])
            self._members = dict(zip(self.parts, owned, strict=True))
        return self._members

    @property
    def losses(self) -> Array:
        return self.scorer.compute_losses(self.parts.values())

    def get_other_parts(self, keys: Sequence[int]) -> list[Part]:
        return [part for key, part in self.parts.items() if key not in keys]

    def is_surface_detail(self, key: int, hosts: Sequence[Part]) -> bool:
        """Returns whether part `key` only corrects the surface of `hosts` slightly, as over a dent or a rim."""
        losses = self.scorer.compute_losses(hosts)[self.members[key]]
        return bool(losses.sum() <= MAX_MEMBER_LOSS * len(losses))

    def replace_parts(self, removed: Sequence[int], added: Iterable[Part]) -> None:
        self.parts = {key: part for key, part in self.parts.items() if key not in removed}
        for part in added:
            self.parts[self._next_key], self._next_key = part, self._next_key + 1
        self.cost, self._members = self.scorer.compute_cost(self.parts.values()), None

    def update_part(self, key: int, part: Part, allowance: float = -0.01) -> bool:
        """Replaces part `key` unless the cost rises by over `allowance` part penalties. Returns whether it did."""
        parts = {**self.parts, key: part}
        cost = self.scorer.compute_cost(parts.values())
        is_accepted = cost < self.cost + allowance * self.scorer.part_penalty
        if is_accepted:
            self.parts, self.cost, self._members = parts, cost, None
        return is_accepted


def assign_points(losses: list[Array]) -> list[Array]:
    """Returns, for each row of `losses`, the points where it is the minimum and at most MAX_MEMBER_LOSS."""
    if not losses:
        return []
    min_losses = np.minimum(np.min(losses, axis=0), MAX_MEMBER_LOSS)
    return [np.flatnonzero(row <= min_losses) for row in losses]
