"""Whatever the problem, a search scores as refitting does; and it does not warn about ordinary data."""

import warnings

import numpy as np
import pytest
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

from gpuestimators import GPURidgeLeastSquaresCV
from gpuestimators.exceptions import ConditioningWarning, PenaltyRangeWarning
from tests.oracle import exact_ridge, spreads
from tests.problems import Data, error_of, fit, promised, regression
from tests.ridge.test_stress import LAYOUTS, pick, spoil
from tests.search.cases import posterior

EPS = np.finfo(np.float64).eps


def draw(rng, ordinary, most_rows=60):
    """Return data and the parameters to search it with."""
    p = int(rng.integers(1, 10))
    n = int(pick(rng, rng.integers(6, p + 7), rng.integers(6, most_rows)))
    X, y, w = regression(
        rng,
        n + 2 * p + 6 if ordinary else n,
        p,
        condition=10 ** rng.uniform(0, 2 if ordinary else pick(rng, 3, 8, 17)),
        offset=pick(rng, 0, 10 ** rng.uniform(0, 2 if ordinary else 6)),
        units=pick(rng, 0, 3, 12),
        noise=pick(rng, 0, 1e-6, 0.1, 30),
        k=pick(rng, 1, 2),
        weights=pick(rng, None, "uniform", "counts", None if ordinary else "spread"),
        dtype=pick(rng, np.float32, np.float64),
    )
    if not ordinary and rng.random() < 0.5:
        X = spoil(rng, X)
    size = float(np.median(spreads(X)) ** 2) or 1.0
    alphas = [pick(rng, 0.0, 1.0), *(size * 10 ** rng.uniform(-14, 6, 2))]
    # A long grid takes other routes than a short one. The first three of its penalties are checked.
    alphas += [alphas[1] * 0.3**i for i in range(6 * (n % 2))]
    parameters = {"alphas": alphas, "fit_intercept": bool(rng.random() < 0.75), "alpha_per_target": rng.random() < 0.5}
    return Data(pick(rng, *LAYOUTS.values())(X), y, w), parameters


def search(data, ordinary, **parameters):
    """Return a fitted search, having checked its final model."""
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("ignore", PenaltyRangeWarning)
        warnings.simplefilter("always", ConditioningWarning)
        model = GPURidgeLeastSquaresCV(**parameters).fit(*data)
    assert not (ordinary and doubts)
    exact, _ = exact_ridge(data.X, data.y, model.alpha_, data.w, model.fit_intercept)
    if not doubts and exact.any(axis=1).all():
        problem = data, model.alpha_, model.fit_intercept, exact
        assert error_of(model.coef_, *problem) <= promised(*problem)
    return model


def held_out(data, train, test, alpha, fit_intercept, ulps=16):
    """Return the exact Σ w r² over the test rows, and how far off a refit in float64 may be."""
    X, y = (array.astype(np.longdouble) for array in data[:2])
    w = np.ones(len(X)) if data.w is None else data.w
    rows = Data(*(array[train].astype(np.float64) for array in (X, y, w)))
    coef, intercept = exact_ridge(rows.X, rows.y, alpha, rows.w, fit_intercept)
    refit, doubts = fit(rows, alpha=alpha, fit_intercept=fit_intercept, device="cpu")
    residual = abs(y[test] - X[test] @ coef.T - intercept)
    rounding = ulps * EPS * (abs(y).max(axis=0) + abs(X[[*train, *test]]).max(axis=0) @ abs(coef.T))
    off = rounding + 30 * abs(X[test] @ (refit.coef_ - coef).T + refit.intercept_ - intercept)
    return w[test] @ residual**2, np.where(doubts != [], np.inf, w[test] @ (off * (off + 2 * residual)))


def check_folds(rng, ordinary, device):
    data, parameters = draw(rng, ordinary)
    w = np.ones(len(data.X)) if data.w is None else data.w
    cv = pick(
        rng, KFold(2), KFold(3, shuffle=True, random_state=0), ShuffleSplit(2, random_state=0), TimeSeriesSplit(2)
    )
    splits = list(cv.split(data.X))
    if not all(w[side].any() for split in splits for side in split):
        with pytest.raises(ValueError, match="weight of zero"):
            search(data, ordinary, cv=cv, device=device, **parameters)
        return
    model = search(data, ordinary, cv=cv, device=device, **parameters)
    for alpha, scores in zip(model.alphas_[:3], model.cv_scores_, strict=False):
        folds = [np.divide(held_out(data, *split, alpha, model.fit_intercept), w[split[1]].sum()) for split in splits]
        exact, slack = np.mean(folds, axis=0)
        assert (abs(scores + exact) <= 1e-6 * exact + slack).all()


def check_leave_one_out(rng, ordinary, device):
    data, parameters = draw(rng, ordinary, most_rows=16)
    w = np.ones(len(data.X)) if data.w is None else data.w
    model = search(data, ordinary, device=device, **parameters)
    splits = [split for split in LeaveOneOut().split(data.X) if w[split[1]].any()]
    for alpha, scores in zip(model.alphas_[:3], model.cv_scores_, strict=False):
        # The formula divides a row's rounding by 1 − its leverage, and is used while that is above a hundredth.
        rows = [held_out(data, *split, alpha, model.fit_intercept, ulps=1600) for split in splits]
        exact, slack = np.sum(rows, axis=0) / w.sum()
        assert (abs(scores + exact) <= 1e-6 * exact + slack).all()


def check_evidence(rng, ordinary, device):
    data, parameters = draw(rng, ordinary)
    X, y, w = data
    parameters["alphas"][0] = 1.0
    # Noise that is within rounding of y has no variance to get right.
    y = (y + 1e-4 * abs(y).max() * rng.standard_normal(y.shape)).astype(y.dtype)[:, :1]
    model = search(Data(X, y, w), ordinary, criterion="evidence", store_covariance=True, device=device, **parameters)
    for alpha, (likelihood,) in zip(model.alphas_[:3], model.cv_scores_, strict=False):
        if fit(Data(X.astype(np.float64), y, w), alpha=alpha, fit_intercept=model.fit_intercept, device="cpu")[1]:
            continue
        variance, exact, std = posterior(X, y[:, 0], w, alpha, X[:3], model.fit_intercept)
        assert likelihood == pytest.approx(exact, abs=1e-6 * (len(X) if w is None else w.sum()))
        if alpha == model.alpha_:
            assert model.noise_variance_ == pytest.approx([variance], rel=1e-6, abs=0)
            assert model.predict(X[:3].astype(np.float64), return_std=True)[1] == pytest.approx(std, rel=1e-6, abs=0)


def run(check, seed, ordinary, device, block_bytes):
    rng = np.random.default_rng([seed, ordinary])
    block_bytes(pick(rng, 2**26, 2**26, 2**11, 2**7))
    try:
        check(rng, ordinary, device)
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise


@pytest.mark.parametrize("ordinary", [True, False], ids=["ordinary", "hostile"])
@pytest.mark.parametrize(("check", "count"), [(check_folds, 40), (check_leave_one_out, 12), (check_evidence, 30)])
def test_a_search_equals_exact_refits(device, block_bytes, rounds, ordinary, check, count):
    for seed in range(count * rounds * (1 if ordinary else 2)):
        run(check, seed, ordinary, device, block_bytes)


@pytest.mark.parametrize(
    ("check", "seeds"),
    [(check_folds, [307]), (check_leave_one_out, [116, 165, 422, 477]), (check_evidence, [124, 257, 321, 486, 832])],
)
def test_rare_problems_that_only_the_last_routes_get_right(device, block_bytes, check, seeds):
    for seed in seeds:
        run(check, seed, False, device, block_bytes)
