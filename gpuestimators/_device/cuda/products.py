"""Products of a block with coefficients: fused kernels for a few targets, and cuBLAS for many."""

from itertools import product

import cupy
import numpy as np

from gpuestimators._device import portable
from gpuestimators._device.cuda.compiler import FLOATS, Kernel
from gpuestimators._device.cuda.gram import card
from gpuestimators._device.cuda.matrix import by_column, matrix
from gpuestimators._device.protocol import Array, Block

_THREADS, _OUTPUTS, _BUNDLE, _COLUMNS = 256, 4, 32, 8
# Beyond these, widening X for a matrix product costs less than multiplying it outside the tensor cores.
_FEW_TARGETS, _FEW_EXACT_TARGETS = 16, 32
# Enough threads to keep a large card's memory busy, and the most rows that one of them may sum in a chain.
_BUSY_THREADS, _CHAIN_ROWS = 2**19, 2048
# A prediction keeps nothing for each slab, so its slabs can be short enough to keep every processor full.
_AFFINE_ROWS = 64

_SOURCES = "matrix.cuh", "twofold.cuh", "products.cu"
_AFFINE = Kernel.declare("affine", *_SOURCES, instances=product(FLOATS, (1, 4)))
_RESIDUALS = Kernel.declare("residuals", *_SOURCES, instances=product(FLOATS, (1, 4), (False, True)))
_CORRELATIONS = Kernel.declare("correlations", *_SOURCES, instances=product(FLOATS, (1, 4), (False, True)))
_ADD_SLABS = Kernel.declare("add_slabs", *_SOURCES, instances=[(False,), (True,)])
_LONG_AFFINE, _LONG_GRADIENT = (
    Kernel.declare(name, "matrix.cuh", "long_rows.cu", instances=product(FLOATS, range(1, 5)))
    for name in ("long_affine", "long_gradient")
)


def affine(X: Array, coef: Array, intercept: Array, out: Array, block_bytes: int) -> bool:
    k = coef.shape[1]
    if k > _FEW_TARGETS:
        return portable.affine(cupy, X, coef, intercept, out, block_bytes)
    inputs, overflow = (matrix(X), _packed(coef), _packed(intercept)), cupy.zeros((), np.int32)
    if _has_long_rows(X, k):
        arguments = *inputs, np.int64(_AFFINE_ROWS), matrix(out), overflow
        _LONG_AFFINE(X.dtype, k)((-(-len(X) // _AFFINE_ROWS),), (_sweep_threads(X),), arguments)
    else:
        lanes = _row_lanes(X)
        grid = _grid(_teams(len(X), k) * lanes)
        _AFFINE(X.dtype, _width(k))(grid, (_THREADS,), (*inputs, np.int32(lanes), matrix(out), overflow))
    return not overflow.get()


def gradient(
    block: Block, origin: Array, coef: Array, level: Array, exact: bool, block_bytes: int
) -> tuple[Array, Array]:
    p, k = coef.shape
    if k > (_FEW_EXACT_TARGETS if exact else _FEW_TARGETS):
        return portable.gradient(cupy, block, origin, coef, level, exact, block_bytes)
    origin, coef, level, exact = _packed(origin), _packed(coef), _packed(level), bool(exact)
    high, low = cupy.zeros((2, p + 1, k))
    one_read = not exact and _has_long_rows(block.X, k)
    for rows in portable.spans(len(block.X), block_bytes // (16 * k)):
        piece = Block(block.X[rows], block.Y[rows], None if block.w is None else block.w[rows])
        parts = _in_one_read(piece, origin, coef, level) if one_read else _in_two(piece, origin, coef, level, exact)
        _ADD_SLABS(exact)((high.size,), (_THREADS,), (parts, np.int64(len(parts)), high, low))
    return high, low


def _in_one_read(block: Block, origin: Array, coef: Array, level: Array) -> Array:
    """The gradient of each slab of rows."""
    (p, k), (slabs, threads, slab_rows) = coef.shape, _plan_sweep(block.X)
    parts = cupy.empty((slabs, p + 1, k))
    arguments = *map(matrix, block), origin, coef, level, slab_rows, parts
    _LONG_GRADIENT(block.X.dtype, k)((slabs,), (threads,), arguments)
    return parts


def _in_two(block: Block, origin: Array, coef: Array, level: Array, exact: bool) -> Array:
    """The same for any shape and layout, and with ``exact`` as pairs (high, low)."""
    X, n, (p, k) = block.X, len(block.X), coef.shape
    variant = X.dtype, _width(k), exact
    residuals, lanes = cupy.empty((n, k, 1 + exact)), _row_lanes(X)
    arguments = *map(matrix, block), origin, coef, level, np.int64(k), np.int32(lanes), residuals
    _RESIDUALS(*variant)(_grid(_teams(n, k) * lanes), (_THREADS,), arguments)

    lanes = 32 if by_column(X) or p < 16 else 1
    threads = _teams(p, k) * lanes
    slab_rows = lanes * min(max(n * threads // (lanes * _BUSY_THREADS), 64), _CHAIN_ROWS)
    parts = cupy.empty((-(-n // slab_rows), p + 1, k, 1 + exact))
    arguments = matrix(X), origin, residuals, np.int64(k), np.int32(lanes), np.int64(slab_rows), parts
    _CORRELATIONS(*variant)(_grid(threads * len(parts)), (_THREADS,), arguments)
    return parts


def _has_long_rows(X: Array, k: int) -> bool:
    """Shorter rows would leave most of a warp idle, and longer ones do not fit in a block's registers."""
    fits = 20 * _COLUMNS <= X.shape[1] <= _THREADS * _COLUMNS and X.strides[1] == X.itemsize
    return fits and (X.dtype, k) in _LONG_GRADIENT.instances


def _sweep_threads(X: Array) -> int:
    return 32 * -(-X.shape[1] // (32 * _COLUMNS))


def _plan_sweep(X: Array) -> tuple[int, int, np.int64]:
    """The number of slabs, in whole waves of blocks, and the threads and rows of each."""
    n, threads = len(X), _sweep_threads(X)
    wave = card(cupy.cuda.runtime.getDevice()).processors * (_THREADS // threads)
    slab_rows = max(-(-n // (wave * -(-n // (wave * _CHAIN_ROWS)))), 32)
    return -(-n // slab_rows), threads, np.int64(slab_rows)


def _row_lanes(X: Array) -> int:
    """How many lanes share a row. More read longer runs and fill the card with fewer rows; fewer shuffle less."""
    n, p = X.shape
    wanted = min(_BUSY_THREADS // 4 // n, p // 8) if by_column(X) else p // 4
    return 2 ** min(max(wanted.bit_length() - 1, 0), 5)


def _width(k: int) -> int:
    """How many targets a thread serves."""
    return 1 if k == 1 else 4


def _teams(rows: int, k: int) -> int:
    """The number of ``Team``s for a product of shape (rows, k)."""
    bundle = min(-(-rows // _OUTPUTS), _BUNDLE)
    return -(-rows // (_OUTPUTS * bundle)) * bundle * -(-k // _width(k))


def _grid(threads: int) -> tuple[int]:
    return (-(-threads // _THREADS),)


def _packed(array: Array) -> Array:
    return cupy.ascontiguousarray(array, np.float64)
