"""Minimises the cost of a set of parts by local search."""

import math
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from superellipsoid_gaze.fitting.parts.assembly import MIN_MEMBERS, MIN_UNEXPLAINED_LOSS, PartSet, assign_points
from superellipsoid_gaze.fitting.parts.convexity import split_at_creases, split_until_convex
from superellipsoid_gaze.fitting.parts.kernels import MAX_LOSS
from superellipsoid_gaze.fitting.parts.moves import (
    SearchMove,
    propose_additions,
    propose_merges,
    propose_removals,
    propose_splits,
)
from superellipsoid_gaze.fitting.parts.scoring import MAX_VIOLATION, THIN_SEMI_AXIS, Part, PartScorer
from superellipsoid_gaze.shapes.geometry import Superellipsoid

MAX_PARTS = 64
FIT_BUDGET, FIT_BUDGET_PER_PART = 120, 5  # the budget in warm fits: counted, not timed, so that results repeat
MAX_SHRINK_STEPS = 4


class PartSearch:
    def __init__(self, scorer: PartScorer) -> None:
        self.scorer, self.surface, self.part_set = scorer, scorer.surface, PartSet(scorer)
        self._tried: set[Hashable] = set()

    def optimise_parts(self, previous: Sequence[Part] = ()) -> PartSet:
        # Keep the previous parts that lower the cost, and seed each remaining convex segment.
        for part in previous:
            if self.scorer.compute_losses([part]).sum() + self.scorer.part_penalty < len(self.surface) * MAX_LOSS:
                self.part_set.replace_parts((), [part])
        self._refit_parts()
        self._add_seeds()
        self._refit_parts()

        # Merge, split, add and remove parts while the cost falls.
        before = math.inf
        while self.part_set.cost < before and not self._is_exhausted:
            before = self.part_set.cost
            for moves in (propose_merges, propose_splits, propose_additions, propose_removals):
                self._try_moves(moves(self.part_set, self._tried))
            self._refit_parts()
        removals = (move for move in propose_removals(self.part_set, self._tried) if not move.seeds)
        self._try_moves(removals, budgeted=False)
        self._drop_thin_parts()

        for key, indices in self.part_set.members.items():
            if len(indices) >= MIN_MEMBERS:
                refined = self.scorer.refine_part(indices, self.part_set.parts[key])
                self.part_set.update_part(key, refined, allowance=0.08)
        if self.scorer.is_complete:
            self._close_gaps()

        # Regardless of cost: keep small objects, and resolve free-space and support violations.
        self._add_small_objects()
        for key in self.part_set.parts:
            self._resolve_violations(key)
        return self.part_set

    @property
    def _is_exhausted(self) -> bool:
        return self.scorer.fit_count >= FIT_BUDGET + FIT_BUDGET_PER_PART * len(self.part_set.parts)

    def _mark_tried(self, key: Hashable) -> bool:
        new = key not in self._tried
        self._tried.add(key)
        return new

    def _add_seeds(self) -> None:
        """Adds a part per convex segment, however poorly it fits: splits start from it."""
        losses, added = self.part_set.losses, []
        min_size = max(round(self.scorer.part_penalty / MAX_LOSS), MIN_MEMBERS)
        segments = split_at_creases(self.surface, losses > MIN_UNEXPLAINED_LOSS)
        tolerance = self.scorer.tolerance
        chunks = [c for segment in segments for c in split_until_convex(self.surface, segment, tolerance, min_size)]
        for chunk in sorted(chunks, key=len, reverse=True)[: MAX_PARTS - len(self.part_set.parts)]:
            if losses[chunk].sum() > self.scorer.part_penalty:
                added.append(self.scorer.fit_part(chunk))
                losses = np.minimum(losses, added[-1].losses)
        self.part_set.replace_parts((), added)

    def _refit_parts(self) -> None:
        """Refits each part to its assigned points, and moves its faces out of free space while the cost falls."""
        for key, indices in self.part_set.members.items():
            if len(indices) >= MIN_MEMBERS and self._mark_tried(_make_refit_key(key, len(indices))):
                self.part_set.update_part(key, self.scorer.fit_part(indices, self.part_set.parts[key]))
            part = self.part_set.parts[key]
            while part.violation_fraction > 0.4 * MAX_VIOLATION and self._mark_tried(part):
                any(self.part_set.update_part(key, trimmed) for trimmed in self.scorer.offset_faces(part, part.costs))
                part = self.part_set.parts[key]

    def _try_moves(self, moves: Iterable[SearchMove], budgeted: bool = True) -> None:
        for move in moves:
            if budgeted and self._is_exhausted:
                return
            if all(key in self.part_set.parts for key in move.removed) and self._mark_tried(move.key):
                self._try_move(move)

    def _try_move(self, move: SearchMove) -> None:
        """Fits the seeds, then alternates assigning points and refitting while the move may still lower the cost."""
        scorer, part_set = self.scorer, self.part_set
        kept, added = part_set.get_other_parts(move.removed), [scorer.fit_part(seed, move.start) for seed in move.seeds]
        cost = scorer.compute_cost(kept + added)
        for margin in (3.0, 1.0) if added else ():
            best_case = cost - 0.9 * scorer.compute_surface_cost(added)  # a refit may remove the spurious surface
            if best_case > part_set.cost + margin * scorer.part_penalty:
                break
            owned = assign_points([*(part.losses for part in added), scorer.compute_losses(kept)])[:-1]
            if min(map(len, owned)) < MIN_MEMBERS:
                break
            refitted = [scorer.fit_part(indices, part) for indices, part in zip(owned, added, strict=True)]
            gain = cost - scorer.compute_cost(kept + refitted)
            if gain > 0:
                added, cost = refitted, cost - gain
            if gain < 0.15 * scorer.part_penalty:
                break
        if cost < part_set.cost and len(kept + added) <= MAX_PARTS:
            part_set.replace_parts(move.removed, added)
            for key, indices in list(part_set.members.items())[len(kept) :]:
                self._tried.add(_make_refit_key(key, len(indices)))

    def _drop_thin_parts(self) -> None:
        """Removes thin parts that lie on another's surface; that part's shell covers the discrepancy instead."""
        min_size = THIN_SEMI_AXIS * self.scorer.tolerance
        thin = [key for key, part in self.part_set.parts.items() if part.shape.size.min() < min_size]
        thick = self.part_set.get_other_parts(thin)  # the wall of a bowl is all thin parts, which stay
        self.part_set.replace_parts([key for key in thin if self.part_set.is_surface_detail(key, thick)], ())

    def _close_gaps(self) -> None:
        """Closes the gaps between parts that only abut: their facing ends are surface that the object lacks."""
        for index, key in enumerate(self.part_set.parts):
            for _ in range(3):
                part = self.part_set.parts[key]
                costs = self.scorer.compute_sample_costs(self.part_set.parts.values())[index]
                exposed_costs = costs * (costs == part.costs)
                variants = self.scorer.offset_faces(part, exposed_costs, (1.0, 2.5, -1.0))
                updates = (self.part_set.update_part(key, variant, -0.07) for variant in variants)
                if exposed_costs.sum() < 0.15 * self.scorer.part_penalty or not any(updates):
                    break

    def _add_small_objects(self) -> None:
        """Adds a part for each isolated object on the support, even if it is too small to offset the part penalty."""
        min_size = max(round(0.22 * self.scorer.part_penalty), MIN_MEMBERS)  # anything smaller is sensor noise
        support, missed = self.scorer.support, self.part_set.losses > MIN_UNEXPLAINED_LOSS
        if support is None or missed.sum() < min_size:
            return
        for segment in self.surface.find_components(np.ones(len(self.surface), bool), min_size):
            lowest = support.compute_heights(self.surface.points[segment]).min()
            grounded = lowest < 2 * self.scorer.tolerance + self.surface.spacing
            if grounded and missed[segment].mean() > 0.9 and len(self.part_set.parts) < MAX_PARTS:
                part = self.scorer.fit_part(segment)
                if part.compute_cost(segment) < MIN_UNEXPLAINED_LOSS * len(segment):
                    self.part_set.replace_parts((), [part])

    def _resolve_violations(self, key: int) -> None:
        """Moves a part's faces out of free space as far as possible, and the part wholly out of the support."""
        part, support = self.part_set.parts[key], self.scorer.support
        for _ in range(MAX_SHRINK_STEPS):
            if part.violation_fraction > MAX_VIOLATION:
                best = min(self.scorer.offset_faces(part, part.costs), key=lambda trimmed: trimmed.violation_fraction)
                if best.violation_fraction > 0.95 * part.violation_fraction:
                    break
                part = best
        if support is not None:
            shape = part.shape
            height, half_height = support.compute_heights(shape.centre), shape.compute_extent(support.normal[None])[0]
            if half_height - height > 0.25 * self.scorer.tolerance:  # shrink it upwards until it rests on the plane
                scale, pose = max((height + half_height) / (2 * half_height), 0.1), shape.pose.copy()
                pose[:3, 3] += (scale * half_height - height) * support.normal
                part = self.scorer.evaluate_shape(Superellipsoid(scale * shape.size, shape.exponents, pose))
        if part is not self.part_set.parts[key]:
            self.part_set.update_part(key, part, math.inf)


def _make_refit_key(key: int, points: int) -> Hashable:
    """Returns a key that changes when a part gains or loses about a tenth of its points."""
    return "settle", key, int(10 * math.log1p(points))
