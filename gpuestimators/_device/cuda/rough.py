"""Rough moments by the 16-bit tensor cores; ``kernels/rough.cu`` has the terms."""

from itertools import product
from typing import NamedTuple

import cupy
import numpy as np

from gpuestimators._device.cuda.compiler import FLOATS, Kernel
from gpuestimators._device.cuda.gram import median_row, unpack
from gpuestimators._device.cuda.matrix import by_column, matrix
from gpuestimators._device.portable import spans
from gpuestimators._device.protocol import Array, Block, Device, Moments

_EITHER = False, True
_PRODUCTS = Kernel.declare("rough_products", "matrix.cuh", "rough.cu", instances=product(FLOATS, _EITHER, _EITHER))
_SCALES = Kernel.declare("choose_scales", "matrix.cuh", "rough_ends.cu", instances=product(FLOATS))
_GATHER = Kernel.declare("rough_gather", "matrix.cuh", "rough_ends.cu", instances=product(FLOATS))
_GROUP, _SIDE, _STAGE_ROWS, _THREADS, _END_THREADS = 64, 16, 32, 384, 256
# The rounding of a float32 sum grows with its length.
_SLAB_ROWS = 2**14

# Cards made for float64 have a float32-to-float64 ratio of 2; the others, 32 or 64.
_FAST_FLOAT64 = 4
# A pass takes this many columns in its stride, and with no more it reads a row-major X once.
_PASS_COLUMNS = 4


class _Least(NamedTuple):
    """The smallest problem that gains, if it needs one pass."""

    features: int
    features_with_two_reads: int  # where a pass reads X twice
    work: float  # n p², which must outlast the further launches
    rows_per_feature: int  # with fewer, rounding errors average out less, and more passes are needed


_WITH_FAST_FLOAT64, _WITH_SLOW_FLOAT64 = _Least(200, 1000, 2e11, 100), _Least(48, 48, 4e9, 1)


class CudaRough:
    def __init__(self, device: Device, index: int) -> None:
        card = cupy.cuda.Device(index)
        ratio = card.attributes["SingleToDoublePrecisionPerfRatio"]
        self._least = _WITH_FAST_FLOAT64 if ratio <= _FAST_FLOAT64 else _WITH_SLOW_FLOAT64
        self.long_instruction = int(card.compute_capability) >= 80
        self._device, self._processors = device, card.attributes["MultiProcessorCount"]

    def pays(self, n: int, p: int, k: int, passes: int, row_major: bool) -> bool:
        least, cost = self._least, passes * -(-k // _PASS_COLUMNS)
        features = least.features if row_major and k <= _PASS_COLUMNS else least.features_with_two_reads
        large = p >= cost * features and n * p * p >= cost * least.work and n >= least.rows_per_feature * p
        return large and k < _SIDE

    def moments(self, block: Block) -> Moments:
        X, Y, _ = block
        p, q = X.shape[1], X.shape[1] + Y.shape[1]
        packed, scales = cupy.zeros((p + 4, q)), cupy.empty((2, q + 1), X.dtype)
        median_row(block, packed[p])
        _SCALES(X.dtype)((q + 1,), (_END_THREADS,), (*map(matrix, block), packed[p], scales))
        self._add_products(block, scales, packed)
        return unpack(packed, self._device.algebra(p, q - p))

    def _add_products(self, block: Block, scales: Array, packed: Array) -> None:
        (n, p), q, dtype = block.X.shape, packed.shape[1], block.X.dtype
        groups = -(-p // _GROUP)
        order, band = groups * _GROUP + _SIDE, 4 if groups == 4 else 3
        bands = -(-groups // band)
        jobs = bands * (bands + 1) // 2
        most_slabs = self._count_slabs(n, jobs, max(self._device.block_bytes // (4 * order * order), 1))
        parts = cupy.empty((most_slabs, order, order), np.float32)
        kernel = _PRODUCTS(dtype, by_column(block.X), self.long_instruction)
        for rows in spans(n, most_slabs * _SLAB_ROWS):
            length = rows.stop - rows.start
            slab_rows = _STAGE_ROWS * -(-length // (most_slabs * _STAGE_ROWS))
            slabs = -(-length // slab_rows)
            arrays = (matrix(None if array is None else array[rows]) for array in block)
            kernel((jobs, slabs), (_THREADS,), (*arrays, packed[p], scales, np.int32(band), np.int64(slab_rows), parts))
            entries = 32 if slabs >= 64 else _END_THREADS
            arguments = parts, np.int32(slabs), np.int64(order), scales, np.int64(p), np.int64(q), packed
            _GATHER(dtype)((q + 1, q // entries + 1), (entries, _END_THREADS // entries), arguments)

    def _count_slabs(self, n: int, jobs: int, room: int) -> int:
        """The slabs in a launch: whole waves of blocks, one a processor, if there is room for their results."""
        waves = min(-(-n * jobs // (_SLAB_ROWS * self._processors)), room * jobs // self._processors)
        return max(waves * self._processors // jobs, 1) if waves else room
