"""Every factorization against its definition, by backward error, and against LAPACK where the answer is unique."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

from gpuestimators import linalg
from tests.linalg.matrices import adjoint, assert_small, assert_solves, norm, positive, random, wide

# Inverses of random float32 matrices are sometimes beyond trust, which test_failures.py covers.
pytestmark = pytest.mark.filterwarnings("ignore::gpuestimators.exceptions.ConditioningWarning")


def check_cholesky(la, rng, batch, n, dtype):
    a, b = positive(rng, batch, n, dtype), random(rng, (*batch, n, rng.choice([1, 3])), dtype)
    upper = bool(rng.integers(2))
    factor = la.cholesky(a, upper=upper)
    lower = adjoint(factor) if upper else factor
    assert factor.dtype == dtype
    assert_array_equal(lower, np.tril(lower))
    assert_small(wide(lower) @ adjoint(wide(lower)) - a, norm(a), dtype)
    assert (lower.diagonal(0, -2, -1).real > 0).all()
    assert_solves(a, la.cho_solve(factor, b, upper=upper), b)
    logdet = la.logdet(a)
    assert (logdet.dtype, logdet.shape) == (np.finfo(dtype).dtype, batch)
    assert_allclose(logdet, np.linalg.slogdet(wide(a))[1], rtol=0, atol=8 * (n + 4) * np.finfo(dtype).eps)


def check_lu(la, rng, batch, n, dtype, m=None):
    a = random(rng, (*batch, n if m is None else m, n), dtype)
    p, lower, upper = la.lu(a)
    assert (p.dtype, lower.dtype, upper.dtype) == (np.finfo(dtype).dtype, dtype, dtype)
    assert_array_equal(p @ adjoint(p), np.broadcast_to(np.eye(a.shape[-2]), p.shape))
    assert_array_equal(lower, np.tril(lower))
    assert_array_equal(upper, np.triu(upper))
    assert (lower.diagonal(0, -2, -1) == 1).all()
    assert (abs(lower) <= (1.4143 if dtype.kind == "c" else 1.0001)).all()
    assert_small(p @ wide(lower) @ wide(upper) - a, norm(a) * max(n / 100, 1), dtype)


def check_solve(la, rng, batch, n, dtype):
    a, b = random(rng, (*batch, n, n), dtype), random(rng, (*batch, n, rng.choice([1, 2, 5, 37])), dtype)
    assert_solves(a, la.solve(a, b), b)
    assert_solves(a, la.lu_solve(la.lu_factor(a), b), b)
    assert_solves(a, la.inv(a), np.eye(n))


def check_determinant(la, rng, batch, n, dtype):
    a = random(rng, (*batch, n, n), dtype) / dtype.type(np.sqrt(max(n, 1) / 2))
    sign, logarithm = la.slogdet(a)
    assert (sign.dtype, logarithm.dtype, sign.shape) == (dtype, np.finfo(dtype).dtype, batch)
    exact_sign, exact = np.linalg.slogdet(wide(a))
    # A backward error E moves the logarithm by the trace of A⁻¹E.
    bound = np.finfo(dtype).eps * (4 * norm(a) * norm(np.linalg.inv(wide(a))) + 4 * abs(exact) + 4)
    assert (abs(logarithm - exact) <= bound).all()
    assert (abs(sign - exact_sign) <= bound)[bound < 1].all()
    assert_allclose(abs(sign), 1, rtol=4 * np.finfo(dtype).eps)
    if n <= 70:
        assert (abs(la.det(a) / (exact_sign * np.exp(exact)) - 1) <= 2 * bound)[bound < 0.1].all()


def check_triangular(la, rng, batch, n, dtype):
    lower, flip = map(bool, rng.integers(2, size=2))
    triangle = np.linalg.cholesky(positive(rng, batch, n, dtype))
    triangle = triangle if lower else adjoint(triangle)
    a = np.where(np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T, triangle, np.nan).copy()
    b = random(rng, (*batch, n, rng.choice([1, 4])), dtype)
    assert_solves(adjoint(triangle) if flip else triangle, la.solve_triangular(a, b, lower=lower, adjoint=flip), b)
    inverse = la.inv_triangular(a, lower=lower)
    assert_solves(triangle, inverse, np.eye(n))
    assert_array_equal(inverse, np.tril(inverse) if lower else np.triu(inverse))


def check_qr(la, rng, batch, n, dtype, m=None):
    a = random(rng, (*batch, n if m is None else m, n), dtype)
    for mode in ["reduced", "complete"] if a.shape[-2] < 200 else ["reduced"]:
        (q, r), expected = la.qr(a, mode=mode), np.linalg.qr(wide(a), mode=mode)
        assert (q.shape, r.shape, q.dtype, r.dtype) == (expected.Q.shape, expected.R.shape, dtype, dtype)
        assert_array_equal(r, np.triu(r))
        assert_small(wide(q) @ wide(r) - a, 2 * norm(a), dtype)
        assert_small(adjoint(wide(q)) @ wide(q) - np.eye(q.shape[-1]), 2 * norm(q), dtype, terms=q.shape[-2])
        if mode == "reduced":
            assert_array_equal(la.qr(a, mode="r"), r)
        if dtype.char in "dD":
            assert_allclose(r, expected.R, rtol=0, atol=1e-8)


CHECKS = [check_cholesky, check_lu, check_solve, check_determinant, check_triangular, check_qr]


@pytest.mark.parametrize("check", CHECKS)
def test_every_order(la, rng, rounds, dtype, check):
    for n in list(range(71)) * rounds:
        check(la, rng, [(), (3,), (2, 1, 2)][rng.integers(3)], n, dtype)


@pytest.mark.parametrize("check", CHECKS)
def test_many_small_members(la, rng, dtype, check):
    for n in 1, 2, 3, 5, 8, 12:
        check(la, rng, (7, 29), n, dtype)
    check(la, rng, (19,), 30, dtype)


@pytest.mark.parametrize("check", CHECKS)
def test_large_members(la, rng, dtype, check):
    check(la, rng, (), 290, dtype)
    check(la, rng, (2,), 130, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("check", CHECKS)
def test_members_on_each_side_of_the_batched_routines(la, rng, dtype, check):
    check(la, rng, (2,), 600, dtype)
    check(la, rng, (11,), 200, dtype)
    check(la, rng, (11,), 50, dtype)


@pytest.mark.parametrize("check", [check_lu, check_qr])
def test_oblong_members(la, rng, dtype, check):
    for m, n in (0, 3), (3, 0), (1, 5), (5, 1), (3, 9), (9, 3), (64, 8), (33, 32), (20, 45), (100, 40), (256, 32):
        check(la, rng, (), n, dtype, m)
        check(la, rng, (70 if m * n < 100 else 5,), n, dtype, m)


@pytest.mark.parametrize("shape", [(2, 1500, 3), (1, 700, 20), (3, 2100, 30), (1, 70_000, 2)])
def test_qr_of_tall_members(la, rng, dtype, shape):
    check_qr(la, rng, shape[:1], shape[2], dtype, shape[1])


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.complex64)], ids=str)
def test_more_members_than_a_grids_short_axes_hold(la, rng, dtype, check):
    check(la, rng, (2**16 + 37,), 2, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("n", [17, 33])
def test_more_members_than_one_launch_of_a_batched_routine_takes(la, backend, rng, n):
    a = positive(rng, (3,), n, np.complex128 if n < 32 else np.float32)
    stack = backend.xp.tile(backend.asarray(a), (2**16 // 3 + 9, 1, 1))
    for name, *sides in ["cholesky"], ["det"], ["inv"], ["solve", a[0, 0]], ["solve_triangular", a[0, 0]]:
        last = la.down(getattr(linalg, name)(stack, *sides)[-3:])
        expected = getattr(linalg, name)(wide(a), *sides)
        assert_allclose(last, expected, rtol=0, atol=1e-4 * abs(expected).max(), err_msg=name)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("n", [0, 3, 40])
def test_empty_batches(la, rng, check, n):
    check(la, rng, (2, 0), n, np.dtype(np.float32))


@pytest.mark.parametrize(("count", "n"), [(70, 4), (3, 14), (3, 20), (3, 45), (1, 45), (5, 150)])
def test_singular_members_have_factors_and_no_determinant(la, rng, dtype, count, n):
    a = random(rng, (count, n, n), dtype)
    a[::2, :, 1] = 0
    p, lower, upper = la.lu(a)
    assert_small(p @ wide(lower) @ wide(upper) - a, 2 * norm(a), dtype)
    assert_array_equal(la.slogdet(a)[0] == 0, np.arange(count) % 2 == 0)


@pytest.mark.parametrize("n", [3, 7, 20, 40])
@pytest.mark.parametrize("count", [1, 150])
def test_pivots_are_lapacks_among_equals(la, rng, n, count):
    # Signs on a permuted triangle keep the arithmetic exact, and leave many ties for the first pivots.
    a = np.tril(rng.choice([-1.0, 1.0], (count, n, n)))[:, rng.permutation(n)]
    a[:, :, 1:] *= np.eye(n)[rng.permutation(n), 1:]
    packed, pivots = la.lu_factor(a)
    expected = [scipy.linalg.lapack.dgetrf(member) for member in a]
    assert pivots.dtype == np.int32
    assert_array_equal(pivots, [result[1] for result in expected])
    assert_allclose(packed, [result[0] for result in expected], atol=1e-15)


VIEWS = {
    "transposed": lambda xp, a: a.swapaxes(-1, -2).copy().swapaxes(-1, -2),
    "fortran": lambda xp, a: xp.asfortranarray(a),
    "reversed": lambda xp, a: a[::-1, :, ::-1, ::-1].copy()[::-1, :, ::-1, ::-1],
    "gaps": lambda xp, a: a.repeat(2, axis=0).repeat(3, axis=2).repeat(2, axis=3)[::2, :, ::3, 1::2],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("n", [5, 40])
def test_strides_change_nothing_and_input_is_kept(la, backend, rng, dtype, view, n):
    a = positive(rng, (45 if n < 10 else 2, 2), n, dtype) + np.eye(n, dtype=dtype)
    skewed = a + np.triu(a, 1) / 2
    b = random(rng, (*a.shape[:-1], 2), dtype)
    calls = [("cholesky", a), ("logdet", a)]
    calls += [(name, skewed) for name in ("lu", "lu_factor", "det", "inv", "inv_triangular", "qr")]
    calls += [(name, skewed, b) for name in ("solve", "cho_solve", "solve_triangular", "lstsq")]
    for name, *operands in calls:
        views = [VIEWS[view](backend.xp, backend.asarray(operand)) for operand in operands]
        result, expected = la.down(getattr(linalg, name)(*views)), getattr(la, name)(*operands)
        for ours, plain in zip(result, expected, strict=True) if isinstance(result, tuple) else [(result, expected)]:
            assert_allclose(ours, plain, rtol=0, atol=100 * np.finfo(dtype).eps * abs(plain).max(), err_msg=name)
        for operand, given in zip(operands, views, strict=True):
            assert_array_equal(backend.to_host(given), operand)


@pytest.mark.parametrize("n", [3, 35])
@pytest.mark.parametrize(
    ("left", "right"), [((), (4,)), ((4,), ()), ((3, 1), (4,)), ((1, 4), (3, 1)), ((2, 1, 3), (5, 1)), ((), (300,))]
)
def test_broadcasting(la, rng, left, right, n):
    a, b = positive(rng, left, n, np.float64), random(rng, (*right, n, 2), np.float64)
    factor = np.linalg.cholesky(a)
    for side in b, b.reshape(-1, n, 2)[0, :, 0]:
        expected = np.linalg.solve(a, side)
        for x in la.solve(a, side), la.lstsq(a, side), la.cho_solve(factor, side), la.lu_solve(la.lu_factor(a), side):
            assert_allclose(x, expected, rtol=0, atol=1e-9 * abs(expected).max(), strict=True)
        assert_allclose(la.solve_triangular(factor, side, lower=True), np.linalg.solve(factor, side), atol=1e-12)


def test_a_broadcast_view_is_a_stack(la, backend, rng):
    a = positive(rng, (), 6, np.float64)
    view = backend.xp.broadcast_to(backend.asarray(a), (3, 50, 6, 6))
    assert_allclose(la.down(linalg.cholesky(view, overwrite=True))[2, 49], np.linalg.cholesky(a), atol=1e-14)
    assert_allclose(la.down(linalg.inv(view))[1, 7], np.linalg.inv(a), atol=1e-12)
    assert_array_equal(backend.to_host(view[0, 0]), a)


@pytest.mark.parametrize("view", [None, *VIEWS])
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("n", [5, 70])
def test_cholesky_in_place(la, backend, rng, dtype, view, upper, n):
    a = positive(rng, (45 if n < 10 else 2, 2), n, dtype)
    given = backend.asarray(a.copy())
    given = VIEWS[view](backend.xp, given) if view else given
    factor = linalg.cholesky(given, upper=upper, overwrite=True)
    assert backend.xp.may_share_memory(factor, given)
    assert_array_equal(backend.to_host(given), backend.to_host(factor))
    assert_allclose(backend.to_host(factor), np.linalg.cholesky(a, upper=upper), atol=50 * np.finfo(dtype).eps)
