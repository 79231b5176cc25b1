"""Any camera's image message in grey."""

from typing import TYPE_CHECKING, Any

import cv2

from gaze_common.arrays import Array
from gaze_common.errors import GazeError
from gaze_common.formats.images import convert_to_grey
from gaze_common.messages.compressed import find_video_codec
from gaze_common.messages.fields import convert_stamp_to_seconds
from gaze_common.messages.images import decode_image, get_encoding, is_passthrough, strip_bit_depth

if TYPE_CHECKING:
    from gaze_common.messages.video import VideoDecoder

# By family, where `convert_to_grey` does not apply. OpenCV names a Bayer pattern by its second row, ROS by its first.
CONVERSIONS = {
    "rgb": cv2.COLOR_RGB2GRAY,
    "rgba": cv2.COLOR_RGBA2GRAY,
    "bayer_rggb": cv2.COLOR_BayerBG2GRAY,
    "bayer_bggr": cv2.COLOR_BayerRG2GRAY,
    "bayer_gbrg": cv2.COLOR_BayerGR2GRAY,
    "bayer_grbg": cv2.COLOR_BayerGB2GRAY,
    "uyvy": cv2.COLOR_YUV2GRAY_UYVY,
    "yuv422": cv2.COLOR_YUV2GRAY_UYVY,
    "yuyv": cv2.COLOR_YUV2GRAY_YUY2,
    "yuv422_yuy2": cv2.COLOR_YUV2GRAY_YUY2,
    "nv12": cv2.COLOR_YUV2GRAY_NV12,
    "nv21": cv2.COLOR_YUV2GRAY_NV21,
}


class MissingKeyFrameError(GazeError):
    """A video stream was joined, or lost a frame, since its last key frame."""


class GreyDecoder:
    """Decodes one topic's messages. H.264 and H.265 need every message, in order."""

    def __init__(self) -> None:
        self._video: VideoDecoder | None = None

    def decode_message(self, message: Any, arrival_time: float = 0.0) -> Array:
        """Returns 2D uint8. `arrival_time`, in seconds, replaces a zero stamp, since gaps reveal lost video frames."""
        if (codec := find_video_codec(message)) not in ("H.264", "H.265"):
            return decode_grey(message)
        if self._video is None or self._video.codec != codec:
            from gaze_common.messages.video import VideoDecoder  # loads FFmpeg

            self._video = VideoDecoder(codec)
        stamp = convert_stamp_to_seconds(message.header.stamp) or arrival_time
        if (image := self._video.decode_packet(bytes(message.data), stamp)) is None:
            raise MissingKeyFrameError(f"waiting for a key frame: an earlier {codec} frame is missing or damaged")
        return image


def decode_grey(message: Any) -> Array:
    """Returns 2D uint8 from a self-contained image."""
    image, encoding = decode_image(message), get_encoding(message)
    # JPEG and PNG transports keep a Bayer mosaic, unless the format names a conversion: "...; jpeg compressed mono8".
    if is_passthrough(message) or (encoding.startswith("bayer") and image.ndim == 2 and "mono" not in message.format):
        conversion = CONVERSIONS.get(strip_bit_depth(encoding))
        if conversion is not None:
            try:
                image = cv2.cvtColor(image, conversion)
            except cv2.error as error:
                raise GazeError(f"no {encoding} image has the shape {image.shape}") from error
    return convert_to_grey(image)
