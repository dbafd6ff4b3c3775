"""Float32 products on the host, where BLAS forms them twice as fast as float64 ones."""

import numpy as np

from gpuestimators._device.cpu.moments import moments
from gpuestimators._device.cpu.threads import blas_threads
from gpuestimators._device.portable import median_row
from gpuestimators._device.protocol import Block, Moments

# On one thread a gradient costs what float32 saves on this many features, and each of its columns on this many more.
_PASS_FEATURES, _COLUMN_FEATURES = 128, 8
# Below this many multiplications the whole fit takes a few milliseconds.
_LEAST_WORK = 1e9


class CpuRough:
    def pays(self, n: int, p: int, k: int, passes: int, row_major: bool) -> bool:
        least_features = passes * (_PASS_FEATURES + _COLUMN_FEATURES * k)
        # More threads speed up the products, but a gradient is mostly NumPy's work, on one.
        return n * p * p >= _LEAST_WORK and p >= least_features * max(blas_threads() - 1, 1)

    def moments(self, block: Block) -> Moments:
        return moments(block, median_row(np, block), np.float32)
