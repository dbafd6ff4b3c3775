"""Least squares against exact arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuestimators.exceptions import ConditioningWarning
from tests.linalg.matrices import adjoint, conditioned, random, wide
from tests.oracle import coefficient_error, exact_ridge

pytestmark = pytest.mark.parametrize("fast", [True, False], ids=["fast", "qr"])


def worst_error(x, a, b, alpha=0.0):
    """Against the exact solution of the stored values, with columns weighted by their size."""
    if a.dtype.kind == "c":
        a = np.block([[a.real, -a.imag], [a.imag, a.real]])
        x, b = (np.concatenate([part.real, part.imag], axis=1) for part in (x, b))
    exact = [exact_ridge(*member, alpha, fit_intercept=False)[0] for member in zip(a, b, strict=True)]
    return max(coefficient_error(x[i].T, exact[i], a[i], fit_intercept=False) for i in range(len(a)))


def promise(dtype):
    return 1e-6 if np.finfo(dtype).bits == 32 else 1e-9


def test_every_width(la, rng, rounds, dtype, fast):
    for n in [*range(71), 107, 108, 133, 135, 140] * rounds:
        m, k, alpha = 2 * n + rng.integers(3, 40), rng.choice([1, 1, 3, 20]), rng.choice([0.0, 2.5])
        a, b = random(rng, (3, m, n), dtype), random(rng, (3, m, k), dtype)
        x = la.lstsq(a, b, alpha, fast=fast)
        expected = np.linalg.solve(adjoint(wide(a)) @ wide(a) + alpha * np.eye(n), adjoint(wide(a)) @ wide(b))
        assert (x.shape, x.dtype) == (expected.shape, dtype)
        assert_allclose(x, expected, rtol=np.finfo(dtype).eps, atol=1e-13)


@pytest.mark.parametrize("shape", [(2**16 + 5, 5, 2), (2, 2048, 5), (2, 70_001, 3), (40, 3, 50)])
def test_many_members_and_many_rows(la, rng, shape, fast):
    a, b = random(rng, shape, np.float32), random(rng, (*shape[:2], 1), np.float32)
    expected = np.linalg.solve(adjoint(wide(a)) @ wide(a) + np.eye(shape[2]), adjoint(wide(a)) @ wide(b))
    assert_allclose(la.lstsq(a, b, 1.0, fast=fast), expected, rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize(("m", "n", "alpha"), [(30, 6, 0.0), (30, 6, 1e-9), (40, 17, 0.0), (5, 8, 1e-7), (3, 11, 1e-7)])
@pytest.mark.parametrize("condition", [1e1, 1e2, 1e3, 1e5])
def test_the_promise_holds_at_any_condition(la, rng, dtype, fast, m, n, alpha, condition):
    a, b = conditioned(rng, 2, m, n, condition, dtype), random(rng, (2, m, 2), dtype)
    b[..., 0] = (a @ random(rng, (2, n, 1), dtype))[..., 0]
    assert worst_error(la.lstsq(a, b, alpha, fast=fast), a, b, alpha) <= promise(dtype)


@pytest.mark.parametrize("n", [2, 17])
@pytest.mark.parametrize("residual", [0, 3000])
def test_the_promise_holds_where_the_normal_equations_are_given_up(la, rng, fast, n, residual):
    a = np.concatenate([conditioned(rng, 1, 24, n, size) for size in np.geomspace(10, 1e5, 60 if n == 2 else 12)])
    fitted, outside = a @ rng.standard_normal((len(a), n, 1)), np.linalg.qr(a, mode="complete").Q[..., -1:]
    b = fitted + residual * np.linalg.norm(fitted, axis=1, keepdims=True) * outside
    assert worst_error(la.lstsq(a, b, fast=fast), a, b) <= 1e-9


@pytest.mark.parametrize(("m", "n", "alpha"), [(40, 7, 0.0), (40, 7, 1e-13), (6, 9, 1e-14), (4, 12, 1e-12)])
@pytest.mark.parametrize("condition", [1e2, 1e5, 1e7])
@pytest.mark.parametrize("noise", [0, 1e-3, 1])
def test_float64_goes_to_its_last_digits(la, rng, rounds, fast, m, n, alpha, condition, noise):
    a = conditioned(rng, 2 * rounds, m, n, condition)
    a = a if alpha else a * np.geomspace(1e-8, 1e8, n)
    b = a @ (rng.standard_normal((len(a), n, 2)) / abs(a).max(axis=1)[..., None])
    b += noise * rng.standard_normal(b.shape)
    assert worst_error(la.lstsq(a, b, alpha, fast=fast), a, b, alpha) <= (1e-9 if fast else 1e-13)


@pytest.mark.parametrize("alpha", [0.0, 1e-24])
def test_rounding_between_corrections_costs_no_digits(la, rng, fast, alpha):
    """It would leave an error of (EPS · condition)², which is 5e-10."""
    a = conditioned(rng, 20, 30, 6, 1e11)
    b = a @ rng.standard_normal((len(a), 6, 2))
    assert worst_error(la.lstsq(a, b, alpha, fast=fast), a, b, alpha) <= (1e-10 if fast else 1e-14)


def test_nists_regressions(la, rng, request, fast):
    if not (folder := request.config.getoption("--strd")):
        pytest.skip("pass --strd")
    paths = sorted(Path(folder).glob("*.json"))
    assert len(paths) == 11
    for problem in map(json.loads, map(Path.read_text, paths)):
        x, y = np.array(problem["x"], float), np.array(problem["y"], float)
        a = x ** np.arange(1, problem["degree"] + 1) if problem["model"] == "polynomial" else x
        a = np.column_stack([np.ones(len(a)), a]) if problem["intercept"] else a
        orders = np.array([rng.permutation(len(a)) for _ in range(5)])
        solutions, exact = la.lstsq(a[orders], y[orders, None], fast=fast)[..., 0], exact_ridge(a, y, 0, None, False)[0]
        if fast:
            assert coefficient_error(solutions, [exact] * 5, a, fit_intercept=False) <= 1e-9, problem["name"]
        else:
            # Filip's stored values have 7.6 digits in common with the certified ones.
            tolerance = 1e-10 if problem["name"] == "Filip" else 1e-15
            assert_allclose(solutions, [exact] * 5, rtol=tolerance, err_msg=problem["name"])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([[1, 2], [2, 4], [3, 6]], [5, 10, 15], [1, 2]),
        ([[1, 1], [1, 1]], [2, 4], [1.5, 1.5]),
        ([[3, 4]], [25], [3, 4]),
        ([[1, 2, 2], [2, 4, 4]], [9, 18], [1, 2, 2]),
    ],
)
def test_rank_deficiency_gives_the_smallest_solution_and_a_warning(la, rng, dtype, fast, a, b, expected):
    with pytest.warns(ConditioningWarning, match="linearly dependent and"):
        x = la.lstsq(np.array(a, dtype), np.array(b, dtype), fast=fast)
    assert_allclose(x, expected, rtol=promise(dtype) / 4)


def test_each_member_takes_its_own_route(la, rng, dtype, fast):
    a, b = random(rng, (6, 12, 3), dtype), random(rng, (6, 12, 1), dtype)
    clean = la.lstsq(a, b, fast=fast)
    a[1, :, 2], a[3, :, 1], a[4] = 2 * a[1, :, 0], 0, conditioned(rng, 1, 12, 3, 1e5, dtype)
    with pytest.warns(ConditioningWarning, match="dependent in member 1 and"):
        x = la.lstsq(a, b, fast=fast)
    assert_array_equal(x[[0, 2, 5]], clean[[0, 2, 5]])
    assert x[3, 1] == 0
    assert worst_error(x, a, b) <= promise(dtype)


def test_the_smallest_solution_is_smallest_in_the_columns_own_units(la, rng, fast):
    x, z = rng.standard_normal((2, 50))
    with pytest.warns(ConditioningWarning):
        solution = la.lstsq(np.column_stack([x, x, 1e-8 * z]), 2 * x + z, fast=fast)
    assert_allclose(solution, [1, 1, 1e8], rtol=1e-9)


@pytest.mark.parametrize(("m", "n"), [(12, 3), (2000, 3), (2000, 25), (100_003, 3)])
def test_one_hot_columns_beside_ones(la, fast, m, n):
    levels = np.arange(m) % n
    with pytest.warns(ConditioningWarning, match="dependent"):
        x = la.lstsq(np.column_stack([np.full(m, 1.0), np.eye(n)[levels]]) / 10, levels * 0.4, fast=fast)
    shared = 2 * n * (n - 1) / (n + 1)
    assert_allclose(x, [shared, *(4 * np.arange(n) - shared)], rtol=1e-9)


def test_columns_of_zeros_alone_give_no_warning(la, fast):
    assert_allclose(la.lstsq(np.array([[2.0, 0, 0], [0, 0, 4]]), np.array([2.0, 8]), fast=fast), [1, 0, 2])
    assert_array_equal(la.lstsq(np.zeros((3, 2)), np.ones(3), fast=fast), [0, 0])
    assert_array_equal(la.lstsq(np.zeros((2, 3)), np.ones(2), fast=fast), [0, 0, 0])
    assert_array_equal(la.lstsq(np.zeros((0, 2)), np.ones(0), fast=fast), [0, 0])
    assert_array_equal(la.lstsq(np.eye(3, 2), np.zeros(3), fast=fast), [0, 0])


def test_penalties_broadcast_with_the_batch(la, fast):
    a, b = np.array([[-1.5], [-0.5], [0.5], [1.5]]), np.array([-3.0, -1, 1, 3])
    alpha = np.array([0, 5, 15])
    assert_allclose(la.lstsq(a, b, alpha, fast=fast), [[2], [1], [0.5]])
    assert_allclose(
        la.lstsq(np.stack([a, -a])[:, None], b, [0, 5, 15], fast=fast)[..., 0], [[2, 1, 0.5], [-2, -1, -0.5]]
    )
    assert_allclose(la.lstsq(a, np.stack([b, b, 2 * b])[..., None], alpha, fast=fast)[:, 0, 0], [2, 1, 1])


@pytest.mark.parametrize(("left", "right"), [(1e200, 1e200), (1e-200, 1e-200), (1e-110, 1e-250), (1, 1e300)])
@pytest.mark.parametrize("n", [3, 35, 137])
def test_units_do_not_matter(la, rng, fast, left, right, n):
    a, b = rng.standard_normal((280, n)), rng.standard_normal(280)
    assert_allclose(la.lstsq(a * left, b * right, fast=fast) * left / right, np.linalg.lstsq(a, b)[0], rtol=1e-10)


def test_a_solution_beyond_its_dtype_is_owned_up_to(la, fast):
    with pytest.warns(ConditioningWarning, match="too large for its dtype"):
        assert la.lstsq(np.float32([[1e-30], [0]]), np.float32([1e30, 0]), fast=fast) == np.inf


def test_a_penalty_too_small_to_settle_dependent_rows_is_owned_up_to(la, rng, fast):
    a = rng.standard_normal((3, 2)) @ rng.standard_normal((2, 9))
    with pytest.warns(ConditioningWarning, match="few correct digits"):
        la.lstsq(a, rng.standard_normal(3), 1e-20, fast=fast)


def test_float32_whose_rounding_decides_the_answer_is_owned_up_to(la, rng, fast):
    a = conditioned(rng, 1, 30, 4, 1e12, np.float32)
    with pytest.warns(ConditioningWarning, match="rounding of its stored values"):
        la.lstsq(a, random(rng, (30,), np.float32), fast=fast)


@pytest.mark.parametrize(("m", "n"), [(6, 2), (50, 40), (150, 140), (2, 6)])
@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_input_that_is_not_finite_is_refused(la, rng, dtype, fast, m, n, name, value):
    operands = {"a": random(rng, (4, m, n), dtype), "b": random(rng, (4, m, 2), dtype)}
    operands[name][[1, 3], -1, -1] = value
    with pytest.raises(ValueError, match=f"^{name} has NaN or infinity in members 1 and 3"):
        la.lstsq(*operands.values(), fast=fast)


def test_members_are_taken_in_blocks(la, rng, block_bytes, fast):
    a, b = conditioned(rng, 9, 10, 3, 1e5), rng.standard_normal((9, 10, 1))
    block_bytes(2000)
    assert worst_error(la.lstsq(a, b, fast=fast), a, b) <= 1e-9
