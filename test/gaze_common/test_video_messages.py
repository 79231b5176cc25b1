import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bags import encode_video, make_compressed_image

from gaze_common.errors import GazeError
from gaze_common.messages.grey import GreyDecoder, MissingKeyFrameError

NOISE = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (96, 500), np.uint8), (0, 0), 2)
TEXTURE = cv2.normalize(NOISE, None, 0, 255, cv2.NORM_MINMAX)
LONG_IMAGES = [TEXTURE[:, 4 * index : 4 * index + 128].copy() for index in range(90)]
IMAGES = LONG_IMAGES[:48]
SCALING_LISTS = f"cqm4i={','.join(map(str, range(25, 9, -1)))}:cqm8p={','.join(['9', '20'] * 32)}"


def decode_packets(packets, message_format="h264", stamps=None):
    """Takes packets by frame index. Returns the indices that were decoded, and checks their images."""
    decoder, indices = GreyDecoder(), []
    for index, packet in packets.items():
        try:
            stamp = index if stamps is None else stamps[index]
            image = decoder.decode_message(make_compressed_image(stamp, packet, message_format))
        except MissingKeyFrameError:
            continue
        assert cv2.absdiff(image, LONG_IMAGES[index]).mean() < 4
        indices.append(index)
    return indices


@pytest.mark.parametrize(
    ("message_format", "options"),
    [
        ("h264", {"profile": "baseline"}),
        ("bgr8; H.264 compressed", {"x264-params": SCALING_LISTS}),
        ("", {"slices": "3"}),
        ("hevc", {"codec": "libx265"}),
    ],
)
def test_each_message_gives_its_own_frame_and_a_loss_none_until_the_next_key_frame(message_format, options):
    packets = dict(enumerate(encode_video(IMAGES, key_interval=20, **options)))
    assert decode_packets(packets, message_format) == list(range(48))
    del packets[0], packets[30]
    assert decode_packets(packets, message_format) == [*range(20, 30), *range(40, 48)]


@given(st.sets(st.integers(0, 47), max_size=6), st.sampled_from(["scenecut=0", "intra-refresh=1"]))
def test_no_frame_is_displaced_whichever_are_lost(lost_indices, parameters):
    packets = enumerate(encode_video(IMAGES, **{"x264-params": parameters}))
    indices = decode_packets({index: packet for index, packet in packets if index not in lost_indices})
    assert set(range(min(lost_indices, default=48))) <= set(indices)


@pytest.mark.parametrize(
    ("message_format", "options", "key_interval", "bursts"),
    [
        ("h264", {}, 30, [range(5, 21), range(5, 35), range(25, 39), range(25, 55), [*range(5, 21), *range(35, 51)]]),
        ("h264", {}, 17, [[17]]),
        ("h264", {}, 50, [[49, 50], [50, 51]]),
        ("hevc", {"codec": "libx265", "x265-params": "open-gop=0:scenecut=0"}, 30, [range(5, 35), range(25, 55)]),
    ],
)
def test_a_burst_loss_with_consecutive_frame_numbers_is_detected(message_format, options, key_interval, bursts):
    packets = encode_video(LONG_IMAGES, key_interval=key_interval, **options)
    for burst in bursts:
        received = {index: packet for index, packet in enumerate(packets) if index not in burst}
        expected = [i for i in received if set(burst).isdisjoint(range(i - i % key_interval, i))]
        assert decode_packets(received, message_format, 100 + np.arange(90) / 30) == expected


def test_arrival_times_reveal_a_burst_loss_if_the_stamps_are_zero():
    packets, decoder = encode_video(LONG_IMAGES, key_interval=30), GreyDecoder()
    for index in range(5):
        decoder.decode_message(make_compressed_image(0, packets[index], "h264"), 100 + index / 30)
    with pytest.raises(MissingKeyFrameError):
        decoder.decode_message(make_compressed_image(0, packets[35], "h264"), 100 + 35 / 30)


@pytest.mark.parametrize(
    "intervals",
    [np.zeros(48), np.full(48, 5.0), np.tile([0.002, 0.096, 0.002], 16), np.repeat([1 / 30, 1 / 10], 24)],
    ids=["zero stamps", "low frame rate", "jitter", "frame rate change"],
)
def test_an_intact_stream_is_decoded_at_any_frame_rate(intervals):
    packets = dict(enumerate(encode_video(IMAGES, key_interval=40)))
    assert decode_packets(packets, stamps=np.cumsum(intervals)) == list(range(48))


@pytest.mark.parametrize("length", [0, 5, 40])
def test_a_truncated_frame_gives_none_until_the_next_key_frame(length):
    packets = dict(enumerate(encode_video(IMAGES[:12])))
    packets[3] = packets[3][:length]
    assert decode_packets(packets) == [0, 1, 2, 8, 9, 10, 11]


def test_parameter_sets_may_have_a_message_of_their_own():
    first, *others = encode_video(IMAGES[:3])
    split = first.index(b"\0\0\1\x65")
    assert decode_packets({-1: first[:split]} | dict(enumerate([first[split:], *others]))) == [0, 1, 2]


def test_b_frames_and_other_codecs_are_refused_by_name():
    with pytest.raises(GazeError, match=r"H\.264 .* disable B-frames"):
        decode_packets(dict(enumerate(encode_video(IMAGES, tune="film"))))
    with pytest.raises(GazeError, match="AV1 video"):
        decode_packets({0: bytes(10)}, "av1")


@given(st.lists(st.tuples(st.sampled_from(b"\x67\x68\x65\x41"), st.binary(max_size=30)), max_size=6))
def test_arbitrary_units_are_an_error_and_the_stream_recovers(units):
    decoder = GreyDecoder()
    with pytest.raises(GazeError, match=r"H\.264"):
        data = b"".join(b"\0\0\1" + bytes([header]) + payload for header, payload in units)
        decoder.decode_message(make_compressed_image(0, data, "h264"))
    assert decoder.decode_message(make_compressed_image(1, encode_video(IMAGES[:1])[0], "h264")).shape == (96, 128)
