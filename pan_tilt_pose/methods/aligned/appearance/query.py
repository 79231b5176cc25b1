"""One frame's search of the map, at each level and for its mirror image too."""

from collections.abc import Sequence

from gaze_common.arrays import Array
from pan_tilt_pose.methods.aligned.appearance.correlation import DescriptorBlocks, Peaks, quantise_descriptor
from pan_tilt_pose.methods.aligned.appearance.descriptor import compute_descriptor, flip_descriptor
from pan_tilt_pose.methods.aligned.appearance.mosaic import DescriptorMosaic

PEAK_COUNT = 8


class Query:
    """The descriptors and the peaks of a frame and of its mirror image, each computed once.

    `blocks` are by level. With `searches_axes`, a mosaic's peaks are only proposals for a local search at level 1.
    """

    def __init__(self, reduced: Array, blocks: Sequence[DescriptorBlocks], searches_axes: bool) -> None:
        self._reduced, self.blocks, self._searches_axes = reduced, blocks, searches_axes
        self._descriptors: dict[tuple[int, bool], Array] = {}
        self._quantised: dict[tuple[int, bool], Array] = {}
        self._peaks: dict[tuple[DescriptorMosaic, int, bool], Peaks] = {}

    def get_descriptor(self, level: int, is_mirrored: bool = False) -> Array:
        if (key := (level, is_mirrored)) not in self._descriptors:
            self._descriptors[key] = (
                flip_descriptor(self.get_descriptor(level)) if is_mirrored else compute_descriptor(self._reduced, level)
            )
        return self._descriptors[key]

    def get_quantised(self, level: int, is_mirrored: bool = False) -> Array:
        if (key := (level, is_mirrored)) not in self._quantised:
            self._quantised[key] = (
                flip_descriptor(self.get_quantised(level))
                if is_mirrored
                else quantise_descriptor(self.get_descriptor(level))
            )
        return self._quantised[key]

    def find_peaks(self, mosaic: DescriptorMosaic, level: int, is_mirrored: bool = False) -> Peaks:
        if (key := (mosaic, level, is_mirrored)) not in self._peaks:
            if level == 0:
                seeds = self.find_peaks(mosaic, 1, is_mirrored).orientations
            else:
                seeds = mosaic.find_peaks(self.get_descriptor(1, is_mirrored), PEAK_COUNT)
            blocks, quantised = self.blocks[level], self.get_quantised(level, is_mirrored)
            peaks = blocks.find_peaks(quantised, seeds)
            if level == 1 and self._searches_axes:
                peaks = blocks.search_axes(quantised, peaks, PEAK_COUNT)
            self._peaks[key] = peaks
        return self._peaks[key]
