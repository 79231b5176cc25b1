"""Detects lost frames of an H.264 stream. FFmpeg conceals them, so later frames show a displaced scene unflagged."""

import re

START_CODE = re.compile(b"\0\0\1")
SLICE, IDR_SLICE, SEQUENCE_PARAMETERS = 1, 5, 7  # types of NAL units
HIGH_PROFILES = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)  # these state a chroma format
MAX_HEADER_BYTES = 1200  # a parameter set with every scaling list


class _BitReader:
    """Reading past the end raises ValueError."""

    def __init__(self, payload: bytes) -> None:
        payload = payload.replace(b"\0\0\3", b"\0\0")
        self._bits, self._position = f"{int.from_bytes(payload):0{8 * len(payload)}b}", 0

    def read_bits(self, count: int) -> int:
        self._position += count
        return int(self._bits[self._position - count : self._position], 2)

    def read_golomb(self) -> int:
        """Returns an unsigned exponential Golomb code."""
        zero_count = self._bits.index("1", self._position) - self._position
        return self.read_bits(2 * zero_count + 1) - 1


class FrameLossDetector:
    """Follows `frame_num`, which counts reference frames (ITU-T H.264, 7.4.3)."""

    def __init__(self) -> None:
        self._bit_count = 0  # of frame_num; 0 until the sequence parameters arrive
        self._reference_number = 0

    def detect_loss(self, access_unit: bytes, lost_count: int) -> bool:
        """Takes each frame's Annex B data. Returns whether a reference frame before it may be missing.

        `frame_num` wraps, and restarts at each IDR frame, so it can be consecutive across a loss. That takes at least
        `frame_num` lost frames, or a whole cycle, which is compared with `lost_count`, the stamps' estimate.
        """
        for start_code in START_CODE.finditer(access_unit):
            bits = _BitReader(access_unit[start_code.end() : start_code.end() + MAX_HEADER_BYTES])
            try:
                is_reference, unit_type = bits.read_bits(3) > 0, bits.read_bits(5)
                if unit_type == SEQUENCE_PARAMETERS:
                    self._bit_count = _read_frame_number_bit_count(bits)
                elif unit_type in (SLICE, IDR_SLICE) and self._bit_count:
                    for _ in ("first_mb_in_slice", "slice_type", "pic_parameter_set_id"):
                        bits.read_golomb()
                    number, expected = bits.read_bits(self._bit_count), self._reference_number + 1
                    self._reference_number = number if is_reference else number - 1
                    modulus = 2**self._bit_count
                    return unit_type == SLICE and (number != expected % modulus or lost_count >= (number or modulus))
            except ValueError:
                return True
        return False


def _read_frame_number_bit_count(bits: _BitReader) -> int:
    profile = bits.read_bits(24) >> 16
    bits.read_golomb()  # seq_parameter_set_id
    if profile in HIGH_PROFILES:
        if has_full_chroma := bits.read_golomb() == 3:
            bits.read_bits(1)
        for _ in ("bit_depth_luma", "bit_depth_chroma"):
            bits.read_golomb()
        if bits.read_bits(2) & 1:
            for index in range(12 if has_full_chroma else 8):
                if bits.read_bits(1):
                    _skip_scaling_list(bits, 16 if index < 6 else 64)
    return min(bits.read_golomb() + 4, 16)


def _skip_scaling_list(bits: _BitReader, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = bits.read_golomb()
        if not (scale := (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256):
            return
