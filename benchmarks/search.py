"""The search among 20 penalties on float32 data. The error is that of the best score, against refits in float64."""

import os
import warnings
from functools import partial

import numpy as np
from sklearn import config_context
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold

from benchmarks.harness import OURS, Case, Contest
from benchmarks.ridge import make_data
from gpuestimators import GPURidgeLeastSquares, GPURidgeLeastSquaresCV
from gpuestimators.exceptions import PenaltyRangeWarning

ALPHAS = np.logspace(-3, 6, 20)
FOLDS = 5
TALL, MANY = (2**20, 256, 1), (10_000, 2048, 20_000)
CHECKED_TARGETS = 4


def make(n, p, k, where="cuda"):
    """The targets run from nearly clean to nearly all noise, so that they need different penalties."""
    import torch

    X, y, _ = make_data(n, p, "f4", k, where=where)
    y += y.std(0) * torch.logspace(-1, 1, k, device=where) * torch.randn_like(y)
    return X, y[:, 0].contiguous() if k == 1 else y


def to_cupy(*tensors):
    import cupy

    return [cupy.from_dlpack(tensor) for tensor in tensors]


def error_of_best_score(X, y, folds, r2=False):
    import torch

    X, y = X.double(), y.reshape(len(y), -1)[:, :CHECKED_TARGETS].double()
    eye = torch.eye(X.shape[1], dtype=X.dtype, device=X.device)

    def scores(train, test):
        x_mean, y_mean = X[train].mean(0), y[train].mean(0)
        Z, held = X[train] - x_mean, X[test] - x_mean
        gram, xy = Z.T @ Z, Z.T @ (y[train] - y_mean)
        for alpha in ALPHAS.tolist():
            inverse = torch.linalg.inv(gram + alpha * eye)
            residual = y[test] - y_mean - held @ (inverse @ xy)
            if folds is None:
                residual /= 1 - 1 / len(Z) - ((Z @ inverse) * Z).sum(1, keepdim=True)
            error = (residual**2).mean(0)
            yield (1 - error / y[test].var(0, correction=0) if r2 else -error).tolist()

    splits = KFold(folds).split(np.empty(len(X))) if folds else [(slice(None), slice(None))]
    exact = np.mean([list(scores(*split)) for split in splits], axis=0).max(axis=0)
    return lambda best: abs(np.ravel(best.tolist() if np.ndim(best) else float(best))[: len(exact)] / exact - 1).max()


def ours(X, y, **parameters):
    with warnings.catch_warnings(action="ignore", category=PenaltyRangeWarning):
        return GPURidgeLeastSquaresCV(ALPHAS, alpha_per_target=y.ndim > 1, **parameters).fit(X, y).best_score_


def grid_search(estimator, X, y, alphas=ALPHAS):
    return GridSearchCV(estimator, {"alpha": alphas.tolist()}, cv=FOLDS, error_score="raise").fit(X, y).best_score_


def dispatched(call, *arguments):
    """Let scikit-learn compute on CuPy arrays."""
    os.environ["SCIPY_ARRAY_API"] = "1"
    with config_context(array_api_dispatch=True):
        return call(*arguments)


def ridge_cv(X, y):
    model = RidgeCV(ALPHAS.tolist(), alpha_per_target=y.ndim > 1).fit(X, y)
    return model.best_score_


def himalaya(X, y):
    from himalaya.backend import set_backend
    from himalaya.ridge import RidgeCV

    set_backend("torch_cuda")
    return RidgeCV(ALPHAS, fit_intercept=True, cv=FOLDS).fit(X, y).cv_scores_.cpu().numpy()


def folds(plain):
    X, y = make(*TALL)
    error, (X, y) = error_of_best_score(X, y, FOLDS, r2=True), to_cupy(X, y)
    peer = partial(dispatched, grid_search, Ridge(solver="svd"), X, y)
    # The peer is too slow to be repeated, so it is warmed here.
    peer(ALPHAS[:1])
    call = partial(grid_search, GPURidgeLeastSquares()) if plain else partial(ours, cv=FOLDS, scoring="r2")
    contenders = {OURS: partial(call, X, y), "GridSearchCV(Ridge()) on CuPy": peer}
    return Contest(contenders, error, {"input_bytes": X.nbytes}, once=True)


def leave_one_out(shape):
    X, y = make(*shape)
    error, (X, y) = error_of_best_score(X, y, None), to_cupy(X, y)
    contenders = {OURS: partial(ours, X, y), "scikit-learn's RidgeCV on CuPy": partial(dispatched, ridge_cv, X, y)}
    return Contest(contenders, error, {"input_bytes": X.nbytes + y.nbytes})


def many_targets():
    X, y = make(*MANY)
    contenders = {OURS: partial(ours, X, y, cv=FOLDS), "himalaya": partial(himalaya, X, y)}
    return Contest(contenders, error_of_best_score(X, y, FOLDS), {"input_bytes": X.nbytes + y.nbytes})


def folds_on_the_cpu():
    X, y = make(TALL[0] // 10, *TALL[1:], where="cpu")
    error, X, y = error_of_best_score(X, y, FOLDS, r2=True), X.numpy(), y.numpy()
    call = partial(ours, X, y, cv=FOLDS, scoring="r2", device="cpu")
    contenders = {OURS: call, "GridSearchCV(Ridge())": partial(grid_search, Ridge(), X, y)}
    return Contest(contenders, error, {"input_bytes": X.nbytes}, once=True)


def cases():
    yield Case("F: 2²⁰ × 256, 5 folds", partial(folds, plain=False), target=200)
    yield Case("F through GridSearchCV", partial(folds, plain=True), target=8)
    yield Case("G: 2²⁰ × 256, leave-one-out", partial(leave_one_out, TALL), target=8)
    yield Case("H: 10,000 × 2,048, 20,000 targets, 5 folds", many_targets, target=4)
    yield Case("I: 10,000 × 2,048, 20,000 targets, leave-one-out", partial(leave_one_out, MANY), target=1)
    yield Case("F at a tenth of the rows, on the CPU", folds_on_the_cpu, target=30, gpu=False)
