"""The dot product of a descriptor block with a window of a frame's descriptor, as vector instructions.

A plain loop vectorises at half the width, and takes twice as long. LLVM lowers these operations for any processor.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pan_tilt_pose.methods.aligned.appearance.descriptor import CHANNEL_COUNT

BLOCK_WIDTH, BLOCK_HEIGHT = 16, 8  # pixels of a level; within a block, the warp is a whole-pixel translation
BLOCK_ROW_SIZE = BLOCK_WIDTH * CHANNEL_COUNT
LANE_COUNT = 16  # divides BLOCK_ROW_SIZE


def _type_block_product(_: Any, blocks: Any, index: Any, values: Any, start: Any, stride: Any) -> Any:
    """Returns the dot product of block `index` with the window at flat offset `start`, whose rows are `stride` apart.

    `blocks` and `values` are C-contiguous int8 arrays. Only a kernel can call this, and no bounds are checked.
    """
    if not all(array.dtype == types.int8 and array.layout == "C" for array in (blocks, values)):
        return None
    return types.int32(blocks, types.int64, values, types.int64, types.int64), _generate_code


multiply_block: Any = intrinsic(_type_block_product)


def _generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    int32, int64, (_, index, _, start, stride) = ir.IntType(32), ir.IntType(64), arguments
    blocks, values = (context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 2))
    pair_sums_type = ir.VectorType(int32, LANE_COUNT // 2)

    def load_lanes(row_pointer: Any, column: int) -> Any:
        pointer_type = ir.VectorType(ir.IntType(8), LANE_COUNT).as_pointer()
        lanes = builder.load(builder.bitcast(builder.gep(row_pointer, [int64(column)]), pointer_type), align=1)
        return builder.sext(lanes, ir.VectorType(int32, LANE_COUNT))

    block_row = builder.gep(blocks, [builder.mul(index, int64(BLOCK_HEIGHT * BLOCK_ROW_SIZE))])
    window_row, sums = builder.gep(values, [start]), pair_sums_type(None)
    for _ in range(BLOCK_HEIGHT):
        for column in range(0, BLOCK_ROW_SIZE, LANE_COUNT):
            products = builder.mul(load_lanes(block_row, column), load_lanes(window_row, column))
            even, odd = (
                builder.shuffle_vector(products, products, pair_sums_type(list(range(first, LANE_COUNT, 2))))
                for first in (0, 1)
            )
            sums = builder.add(sums, builder.add(even, odd))  # with the product, one instruction on x86
        block_row, window_row = builder.gep(block_row, [int64(BLOCK_ROW_SIZE)]), builder.gep(window_row, [stride])
    total = int32(0)
    for lane in range(LANE_COUNT // 2):
        total = builder.add(total, builder.extract_element(sums, int32(lane)))
    return total
