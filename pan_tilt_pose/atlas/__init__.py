"""Several maps as the regions of a graph."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.progress import show_progress
from pan_tilt_pose.maps.pose_map import PoseMap
from pan_tilt_pose.pose import Estimate, Observation, Pose, Rejection

ATLAS_SUFFIXES = (".yaml", ".yml")
MAX_CANDIDATE_COUNT = 3  # regions of each group that a frame is verified against
MIN_SIMILARITY = 0.25  # of a candidate
MIN_SIMILARITY_RATIO = 0.6  # of a candidate to the best one


class Atlas:
    """Substitutes for a `PoseMap`, and names each frame's region. It stores the last one, so it serves one camera."""

    def __init__(self, maps: Mapping[str, PoseMap], paths: Iterable[tuple[str, str]] = ()) -> None:
        """`paths` are pairs of regions between which the robot can travel, either way."""
        if not maps:
            raise GazeError("an atlas needs at least one region")
        self.maps = dict(maps)
        self.region = ""  # where the last accepted frame was; empty before the first
        self.neighbours: dict[str, set[str]] = {name: set() for name in maps}
        for one, other in paths:
            if not {one, other} <= maps.keys():
                raise GazeError(f"a path joins {one} and {other}, but the regions are {', '.join(maps)}")
            self.neighbours[one].add(other)
            self.neighbours[other].add(one)
        first, self._first_map = next(iter(maps.items()))  # every map reduces a frame alike
        self.method, self.frame_size = self._first_map.method, self._first_map.frame_size
        for name, pose_map in maps.items():
            if pose_map.method == "paper":
                raise GazeError(f"{name} is a paper map, which cannot tell its region from another; train it again")
            if (pose_map.method, pose_map.frame_size) != (self.method, self.frame_size):
                raise GazeError(
                    f"{name} is {_describe_map(pose_map)} but {first} is {_describe_map(self._first_map)}; "
                    "method and frame size must be equal"
                )

    @classmethod
    def load(cls, path: str | Path) -> "Atlas":
        from pan_tilt_pose.atlas.atlas_file import read_atlas  # a single map does not load YAML

        files, paths = read_atlas(Path(path))
        return cls({name: PoseMap.load(files[name]) for name in show_progress(files, "loading maps")}, paths)

    def locate(self, image: Array, prior: Pose | Array | None = None) -> Estimate:
        return self.locate_observation(self.extract(image), prior)

    def extract(self, image: Array) -> Observation:
        return self._first_map.extract(image)

    def locate_observation(self, observation: Observation, prior: Pose | Array | None = None) -> Estimate:
        """Tries the last region, then those a path leads to, then the rest. `prior` is a pose in the last region."""
        last, tried = self.region, []
        if last:
            tried.append(replace(self.maps[last].locate_observation(observation, prior), region=last))
            if tried[0].accepted or tried[0].ambiguous:
                return tried[0]
        adjacent = self.neighbours.get(last, set()) - {last}
        for group in (adjacent, self.maps.keys() - adjacent - {last}):
            estimates = [
                replace(self.maps[n].locate_observation(observation), region=n)
                for n in self._select_candidates(group, observation)
            ]
            accepted = [estimate for estimate in estimates if estimate.accepted]
            if len(accepted) == 1:
                self.region = accepted[0].region
                return accepted[0]
            if accepted:
                names = " and ".join(sorted(estimate.region for estimate in accepted))
                return replace(accepted[0].reject(Rejection.SEVERAL_REGIONS, names), region="")
            tried += estimates
        if not tried:
            belief = self._first_map.estimator.network.compute_belief(observation.features)
            return Estimate.from_belief(belief, Rejection.UNKNOWN_REGION)
        nearest = max(tried, key=lambda estimate: estimate.refined)
        return replace(nearest.reject(Rejection.UNKNOWN_REGION, f"in {nearest.region}, {nearest.reason}"), region="")

    def compute_look_at(self, estimate: Estimate, pixel: Array | tuple[float, float]) -> Array:
        """As `PoseMap.compute_look_at`, in the estimate's region."""
        if estimate.region not in self.maps:
            raise GazeError(f"cannot look at a pixel of a frame that is in no region of the atlas: {estimate.reason}")
        return self.maps[estimate.region].compute_look_at(estimate, pixel)

    def render_edges(self, image: Array) -> Array:
        return self._first_map.render_edges(image)

    def warm_up(self) -> None:
        for pose_map in self.maps.values():
            pose_map.warm_up()

    def defer_warm_up(self) -> None:
        for pose_map in self.maps.values():
            pose_map.defer_warm_up()

    def summary(self) -> list[str]:
        """Returns each region's paths and the results of its training, one sentence an item."""
        lines = []
        for name, pose_map in self.maps.items():
            lines.append(f"{name}: Paths lead to {', '.join(sorted(self.neighbours[name])) or 'no other region'}.")
            lines += [f"{name}: {line}" for line in pose_map.summary()]
        return lines

    def _select_candidates(self, names: Collection[str], observation: Observation) -> list[str]:
        """Returns the regions most similar to the frame, best first."""
        scores = {name: self.maps[name].estimator.compute_similarity(observation) for name in sorted(names)}
        threshold = max(MIN_SIMILARITY, MIN_SIMILARITY_RATIO * max(scores.values(), default=0))
        candidates = (name for name in scores if scores[name] >= threshold)
        return sorted(candidates, key=lambda name: -scores[name])[:MAX_CANDIDATE_COUNT]


def open_map(path: str | Path) -> PoseMap | Atlas:
    """Loads an atlas if the file's name ends in .yaml or .yml; otherwise a map."""
    return Atlas.load(path) if Path(path).suffix.lower() in ATLAS_SUFFIXES else PoseMap.load(path)


def _describe_map(pose_map: PoseMap) -> str:
    return "a map of method {} for {}x{} frames".format(pose_map.method, *pose_map.frame_size)
