"""H.264 and H.265 in CompressedImage messages, one Annex B frame to a message."""

import av

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.limits import MAX_FRAME_PIXELS
from gaze_common.messages.h264 import FrameLossDetector
from gaze_common.messages.stamp_gaps import StampGapEstimator

MIN_H265_LOST_COUNT = 4  # FFmpeg detects a loss of H.265 frames, unless it spans a whole key interval


class VideoDecoder:
    def __init__(self, codec: str) -> None:
        """`codec` is H.264 or H.265."""
        self.codec = codec
        self._context = av.VideoCodecContext.create("h264" if codec == "H.264" else "hevc", "r")
        self._context.thread_type = "SLICE"  # frame threads would delay each frame
        self._context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        self._losses = FrameLossDetector() if codec == "H.264" else None
        self._gaps = StampGapEstimator()

    def decode_packet(self, data: bytes, stamp: float) -> Array | None:
        """Returns 2D uint8, or None if the frame is damaged or may refer to a missing one. `stamp` is in seconds."""
        if not data:  # an empty packet would end the stream
            return None
        lost_count = self._gaps.estimate_lost_count(stamp)
        if self._losses.detect_loss(data, lost_count) if self._losses else lost_count >= MIN_H265_LOST_COUNT:
            self._context.flush_buffers()
        try:
            frames = self._context.decode(av.Packet(data))
        except av.FFmpegError:
            frames = []
        if self._context.reorder_depth:
            self._context.reorder_depth = 0  # FFmpeg also raises it on a guess, after a gap
            self._context.flush_buffers()
            raise GazeError(f"the {self.codec} stream is reordered, so its stamps are ambiguous; disable B-frames")
        if any(frame.is_corrupt for frame in frames):
            self._context.flush_buffers()
            return None
        return frames[-1].to_ndarray(format="gray") if frames else None
