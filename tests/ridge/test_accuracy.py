"""The accuracy table, against exact arithmetic."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from benchmarks.digits import SETS, digits, load
from gpuestimators._math.ridge import problem
from tests.oracle import exact_ridge, spreads
from tests.problems import Data, error_of, fit, promised, regression

WEIGHTS = [None, "uniform", "counts", "spread"]


def assert_meets_table(data, alpha, fit_intercept=True, **parameters):
    model, doubts = fit(data, alpha=alpha, fit_intercept=fit_intercept, **parameters)
    exact = exact_ridge(data.X, data.y, alpha, data.w, fit_intercept)[0]
    assert not doubts
    assert error_of(model.coef_, data, alpha, fit_intercept, exact) <= promised(data, alpha, fit_intercept, exact)
    return model


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(2, 1), (9, 8), (8, 8), (6, 15), (1, 4), (67, 3), (131, 17), (1025, 9)])
def test_shapes(device, fast, rng, shape, dtype):
    for weights, k, fit_intercept in zip(WEIGHTS, [None, 3, 2, None], [True, False, True, False], strict=True):
        data = regression(rng, *shape, k=k, weights=weights, offset=3, dtype=dtype)
        assert_meets_table(data, 0.3, fit_intercept and shape[0] > 1, device=device, fast=fast)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("condition", [1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e10, 1e12])
def test_condition(device, fast, rng, rounds, condition, noise):
    for weights in [None, "uniform"] * rounds:
        data = regression(rng, 120, 7, condition=condition, noise=noise, weights=weights)
        model = assert_meets_table(data, 0.0, device=device, fast=fast)
        w = np.ones(120) if data.w is None else data.w
        Z = np.sqrt(w)[:, None] * (data.X - np.average(data.X, axis=0, weights=w))
        assert 0.5 < model.condition_ / np.linalg.cond(Z / np.linalg.norm(Z, axis=0)) < 1.01


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e5])
def test_condition_in_float32(device, fast, rng, condition):
    data = regression(rng, 300, 7, condition=condition, weights="counts", dtype=np.float32)
    assert_meets_table(data, 0.0, device=device, fast=fast)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e3), (np.float32, 1e5), (np.float64, 1e6)])
@pytest.mark.parametrize("n_bytes", [2**26, 2**8])
def test_column_means(device, fast, rng, block_bytes, dtype, offset, n_bytes):
    block_bytes(n_bytes)
    for weights in WEIGHTS:
        data = regression(rng, 200, 5, condition=3, offset=offset, weights=weights, dtype=dtype)
        model = assert_meets_table(data, 1e-3, device=device, fast=fast)
        assert model.intercept_ == pytest.approx(exact_ridge(data.X, data.y, 1e-3, data.w)[1], rel=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "alpha"), [((80, 9), 0.0), ((80, 9), 1.0), ((7, 12), 1.0)])
def test_units(device, fast, rng, rounds, shape, alpha, dtype):
    for _ in range(3 * rounds):
        assert_meets_table(regression(rng, *shape, units=12, offset=10, dtype=dtype), alpha, device=device, fast=fast)


@pytest.mark.parametrize("unit", [1e-200, 1e-130, 1e-110, 1e110, 1e130, 1e200])
def test_units_whose_squares_do_not_fit(device, fast, rng, unit):
    X, y, _ = regression(rng, 50, 4, offset=2)
    plain, _ = exact_ridge(X, y)
    units = np.array([1, unit, 1, unit])
    model, doubts = fit(Data(X * units, y), alpha=0.0, device=device, fast=fast)
    assert not doubts
    np.testing.assert_allclose(model.coef_ * units, plain, rtol=1e-11)


def test_a_penalty_for_each_target(device, fast, rng):
    data = regression(rng, 90, 6, condition=1e9, k=4)
    model = assert_meets_table(data, np.array([10.0, 0.0, 1e-9, 10.0]), device=device, fast=fast)
    assert model.solver_ == "qr"
    assert model.condition_ > 1e8


def test_more_targets_than_rows(device, fast, rng):
    assert_meets_table(regression(rng, 30, 3, k=70, weights="uniform"), 0.1, device=device, fast=fast)


@pytest.mark.parametrize(("dtype", "promise"), [(np.float32, 1e-6), (np.float64, 1e-9)])
def test_qr_with_many_targets_and_no_noise(device, rng, dtype, promise):
    """Nothing asks for the last digit here, and CholeskyQR2 unrefined is no better than the normal equations."""
    data = regression(rng, 200, 12, condition=3e6 if dtype == np.float64 else 3e5, noise=0, k=17, dtype=dtype)
    assert error_of(fit(data, alpha=0.0, fast=False, device=device)[0].coef_, data, 0.0) <= promise / 10


def test_a_target_that_x_barely_explains(device, fast, rng):
    X, y, _ = regression(rng, 150, 5, condition=300)
    noise = rng.normal(size=150)
    noise -= np.c_[X, np.ones(150)] @ np.linalg.lstsq(np.c_[X, np.ones(150)], noise)[0]
    data = Data(X, y + 3e3 * noise)
    assert error_of(fit(data, alpha=0.0, device=device, fast=fast)[0].coef_, data, 0.0) <= 1e-9


def test_sorted_rows_with_a_trend(device, fast, rng, block_bytes):
    block_bytes(2**9)
    time = 1.7e9 + np.arange(1000.0) ** 2
    X = np.c_[time, rng.normal(size=1000), np.arange(1000) > 990]
    assert_meets_table(Data(X, X @ [1e-6, 1, 2] + rng.normal(size=1000)), 1.0, device=device, fast=fast)


def test_rows_of_no_weight_may_hold_anything_finite(device, fast, rng):
    X, y, w = regression(rng, 300, 4, condition=1e5)
    w = np.arange(300) % 7 == 3
    X[~w], y[~w] = 1e30, -1e30
    model, doubts = fit(Data(X, y, w), alpha=0.0, device=device, fast=fast)
    assert not doubts
    assert error_of(model.coef_, Data(X[w], y[w]), 0.0) <= 1e-9


def test_input_rounding_that_reaches_the_answer_warns(device, fast, rng):
    data = regression(rng, 200, 4, condition=1e4, offset=1e5, dtype=np.float32)
    model, doubts = fit(data, alpha=0.0, device=device, fast=fast)
    assert doubts == [problem.INPUT_ROUNDING]
    assert error_of(model.coef_, data, 0.0) <= 1e-6


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("condition", [1, 1e3, 1e5, 3e6, 1e7])
def test_qr_reaches_the_last_digits(device, rng, rounds, block_bytes, condition, weights):
    for alpha, fit_intercept, noise, n_bytes in [
        (0.0, True, 10.0, 2**26),
        (0.0, False, 0.0, 2**10),
        (1e-9, True, 0.1, 2**10),
        (2.0, False, 1e3, 2**26),
    ] * rounds:
        block_bytes(n_bytes)
        shape = {"units": 0 if alpha else 6, "offset": 1e3 * fit_intercept, "k": 2}
        data = regression(rng, 90, 8, condition=condition, noise=noise, weights=weights, **shape)
        model, doubts = fit(data, alpha=alpha, fit_intercept=fit_intercept, fast=False, device=device)
        exact, intercept = exact_ridge(data.X, data.y, alpha, data.w, fit_intercept)
        assert not doubts
        assert error_of(model.coef_, data, alpha, fit_intercept, exact) <= 1e-15
        np.testing.assert_allclose(model.intercept_, intercept, rtol=1e-13)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("alpha", [0.0, 1e-24])
@pytest.mark.parametrize("condition", [1e10, 1e11])
def test_rounding_between_corrections_costs_no_digits(device, rng, rounds, container, alpha, condition):
    """It would leave an error of (EPS · condition)²."""
    for weights in [None, "uniform"] * rounds:
        X, y, w = data = regression(rng, 40, 6, condition=condition, noise=0, k=2, weights=weights)
        model, doubts = fit(Data(container(X), y, w), alpha=alpha, fast=False, device=device)
        assert not doubts
        assert error_of(model.coef_, data, alpha) <= 1e-14


@pytest.mark.parametrize("alpha", [1e-8, 1e-3, 10.0])
def test_qr_reaches_the_last_digits_of_wide_data(device, rng, alpha):
    data = regression(rng, 9, 20, condition=1e3, offset=5, weights="uniform")
    assert error_of(fit(data, alpha=alpha, fast=False, device=device)[0].coef_, data, alpha) <= 1e-13


@pytest.mark.parametrize("name", SETS)
def test_nist_in_any_row_order(request, device, rng, rounds, name):
    if not (folder := request.config.getoption("--strd")):
        pytest.skip("pass --strd DIR")
    X, y, fit_intercept, certified = load(Path(folder), name)
    coef, intercept = exact_ridge(X, y, 0.0, None, fit_intercept)
    attainable = digits(coef, intercept, certified)
    assert attainable > 7.5
    for order in [np.arange(len(X)), *(rng.permutation(len(X)) for _ in range(6 * rounds))]:
        model, doubts = fit(Data(X[order], y[order]), alpha=0.0, fit_intercept=fit_intercept, fast=False, device=device)
        assert not doubts
        assert digits(model.coef_, model.intercept_, certified) >= attainable - 0.5
        assert np.linalg.norm((model.coef_ - coef) * spreads(X)) <= 1e-13 * np.linalg.norm(coef * spreads(X))


@pytest.mark.parametrize("distance", [1e5, 1e9])
def test_heavy_rows_far_from_the_first_guess_at_the_mean(device, fast, rng, distance):
    """The rows from which the mean is guessed have next to no weight, so their block must be read again."""
    X, y, _ = regression(rng, 310, 4, k=17)
    w = np.ones(310)
    X[::10], y[::10], w[::10] = X[::10] + distance, y[::10] - distance, 1e-22
    assert_meets_table(Data(X, y, w), np.arange(17.0), device=device, fast=fast)


@pytest.mark.parametrize("n_bytes", [2**26, 2**8])
def test_means_beyond_the_reach_of_one_float(device, fast, rng, block_bytes, n_bytes):
    block_bytes(n_bytes)
    for shape, condition in ((200, 5), 3), ((200, 5), 300), ((6, 15), 3):
        data = regression(rng, *shape, condition=condition, offset=1e11, weights="uniform")
        model = assert_meets_table(data, 1e-3, device=device, fast=fast)
        assert fast or error_of(model.coef_, data, 1e-3) <= 1e-13


@pytest.mark.parametrize("condition", [200, 2000])
def test_cholesky_allows_for_the_rounding_of_a_large_residual(device, rng, condition):
    """Only the strongest direction has signal, and little. Householder's own error is above the promise here."""
    X = regression(rng, 150, 5, condition=condition).X
    basis = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0]
    noise = rng.normal(size=150)
    data = Data(X, 1e-3 * basis[:, 0] + noise - basis @ (basis.T @ noise))
    assert error_of(fit(data, alpha=0.0, device=device)[0].coef_, data, 0.0) <= 1e-9


def test_wide_data_whose_target_x_barely_explains(device, rng):
    """Two equal rows with opposite targets pull against each other, and only rounding tips the balance."""
    X, y, _ = regression(rng, 6, 15, condition=2)
    X[1], y[0], y[1] = X[0], y[0] + 1e6, y[1] - 1e6
    assert error_of(fit(Data(X, y), alpha=2e-3, device=device)[0].coef_, Data(X, y), 2e-3) <= 1e-9


def test_an_answer_that_refinement_cannot_mend_warns(device, fast, rng):
    data = regression(rng, 100, 3, condition=2e9, noise=0.1)
    data.X[:, 0] *= 1e-150
    basis = np.linalg.qr(np.c_[data.X / spreads(data.X), np.ones(100)])[0]
    y = data.y - basis @ (basis.T @ data.y) + data.X[:, 1]
    model, doubts = fit(Data(data.X, y), alpha=0.0, device=device, fast=fast)
    assert error_of(model.coef_, Data(data.X, y), 0.0) > 1e-2
    assert len(doubts) == 1
    assert "may be off by" in doubts[0]
