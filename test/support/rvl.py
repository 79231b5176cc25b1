"""An encoder of RVL depth, with the header of compressedDepth."""

import itertools
import struct


def encode_rvl(depth):
    numbers, previous = [], 0
    runs = [list(run) for _, run in itertools.groupby(depth.ravel().tolist(), bool)]
    runs = [[]] * bool(runs[0][0]) + runs
    for zeros, values in itertools.zip_longest(runs[::2], runs[1::2], fillvalue=[]):
        numbers += [len(zeros), len(values)]
        for value in values:
            numbers.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    nibbles = ""
    for number in numbers:
        *more, last = (int(digit) for digit in reversed(f"{number:o}"))
        nibbles += "".join(f"{digit + 8:x}" for digit in more) + str(last)
    words = [int(nibbles[start : start + 8].ljust(8, "0"), 16) for start in range(0, len(nibbles), 8)]
    return struct.pack(f"<12x{len(words) + 2}I", *depth.shape[::-1], *words)
