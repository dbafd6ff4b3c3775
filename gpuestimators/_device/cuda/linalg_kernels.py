"""Launches of the fused factorizations, on stacks (count, m, n) with any strides. None may be empty."""

from itertools import product
from typing import Any

import cupy
import numpy as np

from gpuestimators._device.cuda.compiler import FLOATS, Kernel
from gpuestimators._device.cuda.linalg_launch import next_power_of_two, stack
from gpuestimators._device.normal_equations import CHAIN
from gpuestimators._device.protocol import Array

# A team is the lanes of a warp that share a matrix, and a solo is a thread that has one to itself.
_TEAMS = (4, 8, 16, 32)
_TYPES = dict(zip("fdFD", (*FLOATS, "complex<float>", "complex<double>"), strict=True))
# A lane keeps its row in registers, beside a copy of the pivot row.
_MOST_ROW_BYTES = 256
_SOLOS = [(np.dtype(np.float32), n) for n in range(1, 11)] + [(np.dtype(np.float64), n) for n in range(1, 9)]
_TEAM_BLOCK, _SOLO_BLOCK = 128, 64
_SHARED_OPT_IN = 97  # cudaDevAttrMaxSharedMemoryPerBlockOptin
# A team takes right-hand sides a few at a time, so many of them are better spread over the card by a library.
_MOST_TARGETS = 256
# The real columns of a ridge problem: the most that a block holds of a and b together, and of b.
_BLOCK_COLUMNS, _BLOCK_TARGETS = 136, 28
_STAGE_ROWS = 32


def has_team(order: int, dtype: np.dtype[Any]) -> bool:
    return order <= _TEAMS[-1] and order * dtype.itemsize <= _MOST_ROW_BYTES


def team_kernel(name: str, *sources: str, types: str = "fd") -> Kernel:
    instances = [(_TYPES[code], team) for code in types for team in _TEAMS if has_team(team, np.dtype(code))]
    return Kernel.declare(
        name, "linalg_numbers.cu", "linalg_complex.cu", "linalg_team.cu", *sources, instances=instances
    )


CHOLESKY = team_kernel("cholesky", "linalg_cholesky.cu", types="fdFD")
LU_FACTOR = team_kernel("lu_factor", "linalg_lu.cu", types="fdFD")
DETERMINANT = team_kernel("determinant", "linalg_determinant.cu", types="fdFD")
SOLVE = team_kernel("solve", "linalg_lu.cu", types="fdFD")
LU_SOLVE = team_kernel("lu_solve", "linalg_lu.cu", types="fdFD")
SOLVE_UPPER = team_kernel("solve_upper", "linalg_lu.cu", types="fdFD")
NORMAL_SOLVE = team_kernel("normal_solve", "linalg_cholesky.cu", "mma.cuh", "linalg_normal.cu")
NORMAL_SOLVE_BLOCK = Kernel.declare(
    "normal_solve_block", "linalg_numbers.cu", "linalg_normal_block.cu", instances=product(FLOATS)
)
SOLO_DETERMINANT = Kernel.declare("solo_determinant", "linalg_numbers.cu", "linalg_solo.cu", instances=_SOLOS)
SOLO_INVERSE = Kernel.declare("solo_inverse", "linalg_numbers.cu", "linalg_solo.cu", instances=_SOLOS)
HOUSEHOLDER = Kernel.declare("householder", "linalg_numbers.cu", "linalg_qr.cu", instances=product(FLOATS))


def is_small(a: Array, b: Array | None = None) -> bool:
    """Whether the fused kernels take these square matrices, and these right-hand sides."""
    few = b is None or 0 < b.shape[-1] <= _MOST_TARGETS
    return few and a.size > 0 and a.shape[-2] == a.shape[-1] and has_team(a.shape[-1], a.dtype)


def _parts(a: Array) -> Array:
    """A real stack as it is, and a complex one with the two parts of each column side by side."""
    return cupy.ascontiguousarray(a).view(np.finfo(a.dtype).dtype) if a.dtype.kind == "c" else a


def is_narrow(a: Array, b: Array) -> bool:
    """Whether the fused kernels take these ridge problems."""
    parts = 2 if a.dtype.kind == "c" else 1
    fits = parts * (a.shape[2] + b.shape[2]) <= _BLOCK_COLUMNS and parts * b.shape[2] <= _BLOCK_TARGETS
    return fits and a.shape[1] <= CHAIN and (parts == 1 or a.flags.c_contiguous)


def launch_teams(kernel: Kernel, a: Array, *arguments: Any) -> None:
    team = max(next_power_of_two(a.shape[2]), _TEAMS[0])
    kernel(_TYPES[a.dtype.char], team)((-(-len(a) * team // _TEAM_BLOCK),), (_TEAM_BLOCK,), (stack(a), *arguments))


def _is_solo(a: Array) -> bool:
    return (a.dtype, a.shape[2]) in SOLO_INVERSE.instances and a.flags.c_contiguous


def _launch_solos(kernel: Kernel, a: Array, *arguments: Any) -> None:
    kernel(a.dtype, a.shape[2])((-(-len(a) // _SOLO_BLOCK),), (_SOLO_BLOCK,), (stack(a), *arguments))


def cholesky(a: Array, symmetry_tol: float, factor: Array | None, logdet: Array | None) -> Array:
    status = cupy.empty(len(a), np.int32)
    launch_teams(CHOLESKY, a, np.float64(symmetry_tol), stack(factor), logdet, status)
    return status


def lu_factor(a: Array) -> tuple[Array, Array]:
    packed, pivots = cupy.empty(a.shape, a.dtype), cupy.empty(a.shape[:2], np.int32)
    launch_teams(LU_FACTOR, a, stack(packed), pivots)
    return packed, pivots


def determinant(a: Array) -> tuple[Array, Array, Array]:
    results = cupy.empty(len(a), a.dtype), cupy.empty(len(a), np.int32), cupy.empty(len(a), np.int32)
    if _is_solo(a):
        _launch_solos(SOLO_DETERMINANT, a, *results)
    else:
        launch_teams(DETERMINANT, a, *results)
    return results


def solve(a: Array, b: Array | None) -> tuple[Array, Array]:
    """Without right-hand sides, invert."""
    x, status = cupy.empty((a if b is None else b).shape, a.dtype), cupy.empty(len(a), np.int32)
    if b is None and _is_solo(a):
        _launch_solos(SOLO_INVERSE, a, x, status)
    else:
        launch_teams(SOLVE, a, stack(b), stack(x), status)
    return x, status


def lu_solve(packed: Array, rows: Array, b: Array) -> Array:
    """``rows`` is the `permutation` of the pivots."""
    x = cupy.empty(b.shape, b.dtype)
    launch_teams(LU_SOLVE, packed, rows, stack(b), stack(x))
    return x


def solve_triangular(a: Array, b: Array, *, lower: bool, adjoint: bool) -> Array:
    x, a = cupy.empty(b.shape, b.dtype), a.swapaxes(1, 2) if adjoint else a
    # With its rows and columns in reverse, a lower triangle is an upper one.
    order = slice(None, None, -1 if lower != adjoint else 1)
    conjugate = np.bool_(adjoint and a.dtype.kind == "c")
    launch_teams(SOLVE_UPPER, a[:, order, order], conjugate, stack(b[:, order]), stack(x[:, order]))
    return x


def normal_solve(a: Array, b: Array, alpha: Array) -> tuple[Array, Array]:
    x, sensitivity = cupy.empty((len(a), a.shape[2], b.shape[2]), a.dtype), cupy.empty(len(a))
    paired, a, b = np.bool_(a.dtype.kind == "c"), _parts(a), _parts(b)
    arguments = stack(b), paired, stack(alpha[:, None, None]), stack(_parts(x)), sensitivity
    # A team reads the matrix again for each target after the first, and a block reads it once for all.
    if a.shape[2] <= _TEAMS[-1 if b.shape[2] <= 2 else -2]:
        launch_teams(NORMAL_SOLVE, a, *arguments)
    else:
        side = -(-(a.shape[2] + b.shape[2]) // 4)
        threads, shared = -(-side * (side + 1) // 64) * 32, _STAGE_ROWS * 4 * side * 8
        NORMAL_SOLVE_BLOCK(a.dtype)((len(a),), (threads,), (stack(a), *arguments), shared_mem=shared)
    return x, sensitivity


def householder(a: Array, q_columns: int, r_rows: int) -> tuple[Array | None, Array] | None:
    """Return Q, unless it is to have no columns, and R. None for members that the kernel does not take."""
    count, m, n = a.shape
    width = next_power_of_two(max(n, q_columns))
    if a.dtype.kind == "c" or width > 32:
        return None
    depth = min(next_power_of_two(-(-m // 32)), 32, 512 // width)
    # Neighbouring columns start `depth` banks apart, as each has that many threads.
    pitch = m + (depth - m) % (2 * depth)
    members = max(64 // (width * depth), 1)
    shared = members * width * (pitch + 1) * a.itemsize
    kernel = HOUSEHOLDER(a.dtype)
    if shared > kernel.max_dynamic_shared_size_bytes:
        most = cupy.cuda.runtime.deviceGetAttribute(_SHARED_OPT_IN, a.device.id)
        if shared > most:
            return None
        kernel.max_dynamic_shared_size_bytes = most
    q, r = cupy.empty((count, m, q_columns), a.dtype) if q_columns else None, cupy.empty((count, r_rows, n), a.dtype)
    arguments = stack(a), stack(q), stack(r), np.int32(width), np.int32(depth), np.int32(pitch)
    kernel((-(-count // members),), (members * width * depth,), arguments, shared_mem=shared)
    return q, r
