"""Dask collections on the threaded scheduler. test_cluster.py has worker processes."""

from contextlib import suppress
from threading import Barrier, BrokenBarrierError

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from gpuestimators import (
    GaussianLogDet,
    GPUIncrementalRidge,
    GPURidgeClassifier,
    GPURidgeLeastSquares,
    GPURidgeLeastSquaresCV,
)
from gpuestimators._device.cpu import threads
from gpuestimators._device.cpu.device import Cpu
from gpuestimators.exceptions import ConditioningWarning
from tests.sources.tables import LINE, assert_exact, mixed_table, some_weights


def refuse_to_compute(*_, **__):
    raise AssertionError("Something was computed.")


def as_frame(X, **columns):
    names = [f"x{i}" for i in range(X.shape[1])]
    return pd.DataFrame(X, columns=names).assign(**columns), names


def test_line_in_chunks_of_one_and_three(device):
    X, y = da.from_array(LINE[0], ((1, 3), 1)), da.from_array(LINE[1], ((1, 3),))
    model = GPURidgeLeastSquares(10.0, device=device).fit(X, y, 2.0)
    assert_allclose([*model.coef_, model.intercept_], [1, 2.5], rtol=1e-14)
    assert model.device_.startswith(device)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fast", [True, False])
def test_split_columns_empty_chunks_and_unlike_chunks_meet_the_accuracy_table(device, rng, dtype, fast):
    X, y = mixed_table(rng, k=3, dtype=dtype, offset=1e6 if dtype == np.float64 else 1e3)
    w = some_weights(rng, len(X))
    w[1:31] = 0
    lazy = da.from_array(X, ((0, 1, 30, 0, *[41] * 9), 7)), da.from_array(y, (150, 2)), da.from_array(w, 77)
    assert_exact(GPURidgeLeastSquares([0.5, 2, 30], fast=fast, device=device).fit(*lazy), X, y, w)


def test_a_faint_penalty_is_refined_on_the_workers(device, rng):
    X, y = mixed_table(rng)
    model = GPURidgeLeastSquares(1e-7, device=device).fit(da.from_array(X, (90, -1)), y)
    assert (model.solver_, model.condition_ > 1e4) == ("cholesky", True)
    assert_exact(model, X, y)


def test_dependent_columns_get_the_smallest_norm(device, rng):
    X, y = mixed_table(rng, offset=1)
    with pytest.warns(ConditioningWarning, match="linearly dependent"):
        model = GPURidgeLeastSquares(0.0, device=device).fit(da.from_array(X, (90, -1)), y)
    assert_exact(model, X, y)


@pytest.mark.parametrize("fast", [True, False])
def test_more_columns_than_rows(device, rng, fast):
    X, y = mixed_table(rng, n=9, offset=10)
    assert_exact(GPURidgeLeastSquares(fast=fast, device=device).fit(da.from_array(X, 4), y), X, y)


@pytest.mark.parametrize("lazy", ["X", "y", "w", "Xy", "Xw", "yw"])
def test_any_of_the_arguments_may_be_lazy(device, rng, lazy):
    arrays = *mixed_table(rng, n=100), some_weights(rng, 100)
    given = [da.from_array(array, 30) if name in lazy else array for name, array in zip("Xyw", arrays, strict=True)]
    assert_exact(GPURidgeLeastSquares(device=device).fit(*given), *arrays)


def test_unknown_chunk_sizes_are_found_and_the_input_keeps_them(device, rng):
    X, y = mixed_table(rng)
    kept = (y > 5) & (np.arange(len(y)) >= 100)
    lazy_X, lazy_y = da.from_array(X, 100)[da.from_array(kept, 100)], da.from_array(y, 70)[da.from_array(kept, 70)]
    model = GPURidgeLeastSquares(device=device).fit(lazy_X, lazy_y)
    assert_exact(model, X[kept], y[kept])
    assert np.isnan([lazy_X.shape[0], lazy_y.shape[0]]).all()
    assert_allclose(model.predict(lazy_X).compute(), model.predict(X[kept]), atol=1e-7)


def test_a_filtered_frame_with_nullable_columns_keeps_its_names(device, rng):
    X, y = mixed_table(rng)
    frame, names = as_frame(X, y=y, w=some_weights(rng, len(y)), row=np.arange(len(y)))
    lazy = dd.from_pandas(frame.astype({"x0": "Int8", "x1": "boolean", "x22": "double[pyarrow]"}), npartitions=5)
    lazy = lazy[lazy.row >= 100]
    model = GPURidgeLeastSquares(device=device).fit(lazy[names], lazy.y.repartition(npartitions=2), lazy.w)
    assert_exact(model, X[100:], y[100:], frame.w[100:])
    assert list(model.feature_names_in_) == names
    assert model.score(lazy[names], lazy.y) == pytest.approx(model.score(frame[names][100:], y[100:]), abs=1e-9)
    with pytest.raises(ValueError, match="same order"):
        model.predict(lazy[names[::-1]])


def test_a_scorer_on_the_host_gets_the_names_of_a_frame(rng):
    X, y = mixed_table(rng)
    frame, _ = as_frame(X)
    model = GPURidgeLeastSquaresCV([0.1, 1], cv=3, scoring="neg_mean_absolute_error")
    expected = model.fit(frame, y).cv_scores_
    assert_allclose(model.fit(dd.from_pandas(frame, npartitions=4), y).cv_scores_, expected, rtol=1e-6)


def test_targets_stay_with_their_rows_in_a_shuffled_frame(rng):
    X, y = mixed_table(rng)
    frame, names = as_frame(X, y=y)
    lazy = dd.from_pandas(frame, npartitions=8).shuffle("x22")
    assert_exact(GPURidgeLeastSquares().fit(lazy[names], lazy.y), X, y)


def test_sparse_chunks(device, rng):
    X, y = mixed_table(rng)
    lazy = da.from_array(X, (90, -1)).map_blocks(sp.csr_matrix)
    model = GPURidgeLeastSquares(device=device).fit(lazy, y, 3.0)
    assert_exact(model, X, y, np.full(len(y), 3.0))
    assert_allclose(model.predict(lazy).compute(), model.predict(X), atol=1e-7)


@pytest.mark.parametrize("k", [None, 1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_predictions_are_lazy_and_describe_themselves(device, rng, k, dtype):
    X, y = rng.integers(99, size=(50, 4)).astype(dtype), rng.standard_normal((50, k) if k else 50)
    model = GPURidgeLeastSquares(device=device).fit(X, y)
    expected = model.predict(X)
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = model.predict(da.from_array(X, ((20, 0, 30), 3)))
        from_frame = model.predict(dd.from_pandas(pd.DataFrame(X), npartitions=3))
    model.fit(X, -y)
    assert (lazy.shape, lazy.dtype, from_frame.dtype) == (expected.shape, expected.dtype, expected.dtype)
    assert_allclose(lazy.compute(), expected, atol=1e-6)
    assert_allclose(from_frame.compute(), expected, atol=1e-6)


def test_a_stream_takes_lazy_chunks(device, rng):
    X, y = mixed_table(rng)
    model = GPUIncrementalRidge(device=device)
    for rows in slice(150), slice(0), slice(150, None):
        model.partial_fit(da.from_array(X, 64)[rows], da.from_array(y, 50)[rows])
    assert_exact(model, X, y)
    assert model.n_samples_seen_ == len(X)


def test_gaussian(device, rng):
    X, w = 1e5 + rng.standard_normal((200, 5)) @ rng.random((5, 5)), some_weights(rng, 200)
    lazy = da.from_array(X, ((70, 0, 130), 2))
    model = GaussianLogDet(device=device).fit(lazy, sample_weight=da.from_array(w, 33))
    assert_allclose(model.covariance_, np.cov(X.T, aweights=w, bias=True), rtol=1e-9)
    assert_allclose(model.score_samples(lazy).compute(), model.score_samples(X), rtol=1e-9)
    assert model.score(lazy, sample_weight=w) == pytest.approx(np.average(model.score_samples(X), weights=w))


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [(0, np.nan, "X contains NaN"), (1, np.inf, "y contains infinity"), (2, -1, "Negative"), (2, np.nan, "NaN")],
)
def test_a_bad_value_in_one_chunk(device, rng, argument, value, message):
    arrays = *mixed_table(rng), np.ones(400)
    arrays[argument][333] = value
    with pytest.raises(ValueError, match=message):
        GPURidgeLeastSquares(device=device).fit(*(da.from_array(array, 100) for array in arrays))


def test_bad_collections(rng):
    X, y = da.ones((6, 2), chunks=3), np.arange(6.0)
    mislabelled = X.map_blocks(lambda chunk: chunk[1:], meta=X._meta)
    doubled = X.map_blocks(lambda chunk: np.tile(chunk, (2, 1)), meta=X._meta)
    narrowed = X.map_blocks(lambda chunk: chunk[:, :1], meta=X._meta)
    frames = [pd.DataFrame(np.eye(3, 2), columns=list(names)) for names in ("ab", "ba")]
    reordered = dd.from_map(pd.DataFrame, frames, meta=frames[0][:0], enforce_metadata=False)
    text = dd.from_pandas(pd.DataFrame({"a": y, "town": list("abcdef")}), npartitions=2)
    for arguments, message in [
        ((X, y, da.zeros(6, chunks=2)), "weight is zero"),
        ((X, da.ones(5)), "inconsistent numbers of samples: 6 and 5"),
        ((X[X[:, 0] > 1], y[:0]), "0 sample"),
        ((X[:, 0], y), "2D array"),
        ((mislabelled, y), "compute_chunk_sizes"),
        ((doubled, doubled[:, 0]), r"X has shape \(6, 2\), but Dask has recorded \(3, 2\)"),
        ((X, narrowed), r"y has shape \(3, 1\), but Dask has recorded \(3, 2\)"),
        ((reordered, y), r"partition has the columns \['b', 'a'\]"),
        ((X, X.sum()), "single number"),
        ((da.ma.masked_equal(X, 1), y), "masked"),
        ((text, y), r"text.*\['town'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            GPURidgeLeastSquares().fit(*arguments)
    with pytest.raises(TypeError, match="only arrays, frames and series"):
        GPURidgeLeastSquares().fit(dask.delayed(np.ones)((6, 2)), y)


@pytest.mark.parametrize("model", [GPURidgeLeastSquares, GPURidgeClassifier, GPUIncrementalRidge, GaussianLogDet])
def test_data_too_wide_for_a_summary_is_refused_unread(model):
    with dask.config.set(scheduler=refuse_to_compute), pytest.raises(MemoryError, match=r"call \.compute\(\)"):
        model().fit(da.ones((4, 10**6)), [0, 1, 0, 1])


def test_the_model_does_not_depend_on_the_order_of_the_tasks(device, rng):
    X, y = mixed_table(rng)
    lazy, model = da.from_array(X, (15, -1)), GPURidgeLeastSquares(device=device)
    threaded = model.fit(lazy, y).coef_
    with dask.config.set(scheduler="synchronous"):
        assert_array_equal(model.fit(lazy, y).coef_, threaded)


def test_progress_bar(capsys):
    GPURidgeLeastSquares(verbose=True).fit(da.from_array(LINE[0], 2), LINE[1])
    assert "100%" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("fast", [True, False])
def test_cupy_chunks_are_fitted_and_predicted_on_the_card(rng, fast):
    import cupy

    X, y = mixed_table(rng, k=2)
    w = some_weights(rng, len(X))
    lazy_X, lazy_w = (da.from_array(array, 90).map_blocks(cupy.asarray) for array in (X, w))
    model = GPURidgeLeastSquares(fast=fast).fit(lazy_X, cupy.asarray(y), lazy_w)
    assert model.device_ == "cuda:0"
    assert_exact(model, X, y, w)
    predicted = model.predict(lazy_X).compute()
    assert isinstance(predicted, cupy.ndarray)
    assert_allclose(predicted.get(), model.predict(X), atol=1e-7)
    labels = np.array(["a", "b"])[y.argmax(axis=1)]
    classifier = GPURidgeClassifier().fit(lazy_X, labels)
    assert_array_equal(classifier.predict(lazy_X).compute(), GPURidgeClassifier().fit(X, labels).predict(X))
    assert GaussianLogDet(0.1).fit(lazy_X).score(lazy_X) == pytest.approx(GaussianLogDet(0.1).fit(X).score(X))


@pytest.mark.parametrize(("blas_threads", "patience", "meetings"), [(1, 60, 2), (4, 0.5, 0)])
def test_chunks_on_the_cpu_take_turns_at_a_threaded_blas(monkeypatch, blas_threads, patience, meetings):
    barrier, met, moments = Barrier(2, timeout=patience), [], Cpu.moments

    def meet(*arguments):
        with suppress(BrokenBarrierError):
            met.append(barrier.wait())
        return moments(*arguments)

    monkeypatch.setattr(threads, "blas_threads", lambda: blas_threads)
    monkeypatch.setattr(Cpu, "moments", meet)
    with dask.config.set(num_workers=2):
        model = GaussianLogDet(device="cpu").fit(da.from_array(np.arange(62.0)[:, None], (31, 1)))
    assert_allclose(model.location_, [30.5])
    assert len(met) == meetings
