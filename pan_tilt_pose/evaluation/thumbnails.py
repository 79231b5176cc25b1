"""Small copies of some rejected frames, for the report."""

from collections import defaultdict

import cv2

from gaze_common.arrays import Array
from pan_tilt_pose.pose import Rejection

MAX_THUMBNAIL_COUNT = 6  # for each cause
THUMBNAIL_SIDE = 176  # pixels, of the longer side


class RejectionThumbnails:
    """Keeps frames that are evenly spaced among those of each cause, in bounded memory."""

    def __init__(self) -> None:
        self.images: dict[Rejection, dict[int, Array]] = defaultdict(dict)  # by the frame's index
        self._counts: dict[Rejection, int] = defaultdict(int)
        self._strides: dict[Rejection, int] = defaultdict(lambda: 1)

    def add_image(self, rejection: Rejection, index: int, image: Array) -> None:
        count, images = self._counts[rejection], self.images[rejection]
        self._counts[rejection] += 1
        if count % self._strides[rejection]:
            return
        scale = THUMBNAIL_SIDE / max(image.shape)
        images[index] = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        if len(images) > MAX_THUMBNAIL_COUNT:
            self.images[rejection] = dict(list(images.items())[::2])
            self._strides[rejection] *= 2
