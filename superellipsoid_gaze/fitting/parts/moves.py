"""Moves of the local search over part sets. Each generator sees the effect of its earlier moves."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from gaze_common.arrays import Array
from superellipsoid_gaze.fitting.parts.assembly import MAX_MEMBER_LOSS, MIN_MEMBERS, MIN_UNEXPLAINED_LOSS, PartSet
from superellipsoid_gaze.fitting.parts.convexity import cluster_facets, compute_concavities, propose_cuts
from superellipsoid_gaze.fitting.parts.scoring import MAX_VIOLATION, Part

FACET_COUNTS = (3, 4, 6)


@dataclass(frozen=True, eq=False)
class SearchMove:
    """Replaces some parts with one for each seed, which is a set of points of the surface."""

    key: Hashable  # a move is tried once
    removed: tuple[int, ...]
    seeds: Sequence[Array] = ()
    start: Part | None = None


def propose_merges(part_set: PartSet, tried: set[Hashable]) -> Iterator[SearchMove]:
    """Yields pairs whose union is nearly convex; stricter if they do not touch, as when the middle is occluded."""
    scorer = part_set.scorer
    groups = {key: indices for key, indices in part_set.members.items() if len(indices) >= MIN_MEMBERS}
    if len(groups) < 2:
        return
    keys, members = list(groups), list(groups.values())
    concave = compute_concavities(scorer.surface, members, scorer.tolerance)
    touching = scorer.surface.count_contacts(members) > 0
    for i, j in sorted(combinations(range(len(keys)), 2), key=concave.__getitem__):
        pair = keys[i], keys[j]
        if concave[i, j] < 0.4 and ("merge", pair) not in tried and all(key in part_set.parts for key in pair):
            first, second = (part_set.parts[key].shape for key in pair)
            distance = np.linalg.norm(first.centre - second.centre) / (first.radius + second.radius)
            if touching[i, j] or (distance < 3 and concave[i, j] < (0.15 if distance < 1.5 else 0.05)):
                yield SearchMove(("merge", pair), pair, [np.concatenate([members[i], members[j]])])


def propose_splits(part_set: PartSet, tried: set[Hashable]) -> Iterator[SearchMove]:
    """Yields bisections of the parts with the highest loss, and facets of those that violate free space."""
    scorer, members, excess = part_set.scorer, part_set.members, {}
    surface_cost = scorer.compute_surface_cost(part_set.parts.values())
    for key, part in part_set.parts.items():
        if ("split", key, 0) not in tried and part.compute_cost(members[key]) > 1.2 * scorer.part_penalty:
            own_surface_cost = max(surface_cost - scorer.compute_surface_cost(part_set.get_other_parts([key])), 0)
            excess[key] = part.losses[members[key]].sum() + own_surface_cost
    for key in sorted(excess, key=excess.__getitem__, reverse=True):
        if excess[key] > 1.2 * scorer.part_penalty:
            indices, violation = members[key], part_set.parts[key].violation_fraction
            for index, sides in enumerate(propose_cuts(scorer.surface, indices, scorer.tolerance)):
                yield SearchMove(("split", key, index), (key,), sides)
            for count in FACET_COUNTS if scorer.free_space else ():
                if key in part_set.parts and violation > MAX_VIOLATION and len(indices) > 2 * count * MIN_MEMBERS:
                    yield SearchMove(("facet", key, count), (key,), cluster_facets(scorer.surface, indices, count))


def propose_additions(part_set: PartSet, tried: set[Hashable]) -> Iterator[SearchMove]:
    """Yields one part, or failing that two, for each unexplained component of the surface."""
    scorer, losses = part_set.scorer, part_set.losses
    for component in scorer.surface.find_components(losses > MIN_UNEXPLAINED_LOSS, MIN_MEMBERS):
        move_key, before = ("add", component[len(component) // 2], len(component)), part_set.cost
        if move_key not in tried and losses[component].sum() > 0.7 * scorer.part_penalty:
            yield SearchMove(move_key, (), [component])
            if part_set.cost == before and losses[component].sum() > 2.5 * scorer.part_penalty:
                for index, sides in enumerate(propose_cuts(scorer.surface, component, scorer.tolerance)):
                    if part_set.cost == before:
                        yield SearchMove((move_key, index), (), sides)


def propose_removals(part_set: PartSet, tried: set[Hashable]) -> Iterator[SearchMove]:
    """Yields the removal of a part that barely lowers the cost, or its absorption by the next best part."""
    scorer = part_set.scorer
    for key in sorted(part_set.parts, key=lambda key: len(part_set.members[key])):
        if key not in part_set.parts or len(part_set.parts) == 1:
            continue
        indices, others = part_set.members[key], part_set.get_other_parts([key])
        loss_increase = np.sum(scorer.compute_losses(others) - part_set.losses)
        if loss_increase < 2 * scorer.part_penalty and scorer.compute_cost(others) < part_set.cost:
            yield SearchMove(("drop", part_set.parts[key]), (key,))
        elif loss_increase < 2.5 * scorer.part_penalty:
            losses = {other: part_set.parts[other].losses[indices].sum() for other in part_set.parts.keys() - {key}}
            successor = min(losses, key=losses.__getitem__)
            start, move_key = part_set.parts[successor], ("absorb", key, successor)
            if move_key not in tried and np.mean(start.losses[indices] < MAX_MEMBER_LOSS) > 1 / 3:
                seed = np.concatenate([indices, part_set.members[successor]])
                yield SearchMove(move_key, (key, successor), [seed], start)
