"""The row primitives of each device, on ragged shapes and in every layout, against wider arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuestimators._device.cpu import moments as cpu_moments
from gpuestimators._device.cpu.device import CPU
from gpuestimators._device.protocol import Block

EPS = np.finfo(np.float64).eps
LAYOUTS = ["C", "F", "strided", "reversed"]
# Each number of replicas, one job and several, targets in the side and in groups of their own, and more than a chain.
SHAPES = [
    (1, 1, 0),
    (5, 3, 1),
    (777, 32, 3),
    (1001, 33, 1),
    (515, 7, 4),
    (300, 70, 2),
    (259, 20, 40),
    (131, 129, 0),
    (97, 257, 1),
    (70, 300, 37),
    (9001, 5, 1),
]


def place(backend, array, layout):
    if array is None:
        return None
    if layout == "strided":
        return backend.asarray(np.repeat(np.repeat(array, 2, axis=0), 3, axis=-1))[::2][..., ::3]
    if layout == "reversed":
        return backend.asarray(array[::-1].copy())[::-1]
    return backend.asarray(np.asarray(array, order=layout))


def draw(rng, shape, x_dtype, weighted):
    n, p, k = shape
    X = (rng.standard_normal((n, p)) + 50).astype(x_dtype)
    Y = (rng.standard_normal((n, k)) - 9).astype(rng.choice(["f4", "f8"]))
    w = np.where(np.arange(n) % 3 == 1, 0, rng.uniform(0.5, 2, n)).astype(rng.choice(["f4", "f8"]))
    return Block(X, Y, w if weighted else None)


def check_moments(backend, block, layout):
    X, Y, w = block
    moments = backend.moments(Block(*(place(backend, array, layout) for array in block)))
    origin, weight, sums, squares, products = map(CPU.asarray, moments)
    w = np.ones(len(X)) if w is None else w.astype(np.float64)
    Z = np.hstack([X, Y]).astype(np.float64)
    assert (Z[w > 0] == origin).any(axis=0).all()
    Z = (Z - origin).astype(np.longdouble)
    weighted = w[:, None] * Z
    bound = {"rtol": 0, "atol": 64 * EPS * float(max(w.sum(), (weighted * Z).sum(axis=0).max()))}
    assert_allclose(weight, w.sum(), **bound)
    assert_allclose(sums, weighted.sum(axis=0), **bound)
    assert_allclose(squares, (weighted * Z).sum(axis=0), **bound)
    assert_allclose(products, weighted[:, : X.shape[1]].T @ Z, **bound)
    assert_array_equal(products[:, : X.shape[1]], products[:, : X.shape[1]].T)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_moments(backend, rng, layout, dtype):
    for index, shape in enumerate(SHAPES):
        check_moments(backend, draw(rng, shape, dtype, (index + LAYOUTS.index(layout)) % 2), layout)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("tier", [0, 1, 2])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_moments_as_other_cards_compute_them(backend, rng, monkeypatch, block_bytes, tier, layout):
    from gpuestimators._device.cuda import gram

    # One processor makes the slabs longer than a chain, and a small budget splits the jobs between launches.
    monkeypatch.setattr(gram, "card", lambda index, best=gram.card: gram.Card(1, min(tier, best(index).tier)))
    block_bytes(2**18)
    for index, shape in enumerate([*SHAPES, (40_000, 3, 1), (4200, 100, 1)]):
        check_moments(backend, draw(rng, shape, ["f4", "f8"][index % 2], index % 3 == 0), layout)


def test_moments_take_their_origin_from_a_row_that_counts(backend, rng):
    X, w = rng.standard_normal((1000, 2)), np.zeros(1000)
    w[501] = 3
    moments = backend.moments(Block(backend.asarray(X), backend.asarray(X[:, :0]), backend.asarray(w)))
    assert_array_equal(CPU.asarray(moments.origin), X[501])
    assert not CPU.asarray(moments.products).any()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("k", [1, 5])
def test_moments_show_just_the_column_that_is_not_finite(backend, rng, bad, k):
    for row, column in (0, 0), (300, 39), (157, 39 + k):
        Z, w = rng.standard_normal((301, 40 + k)), np.ones(301)
        Z[row, column], w[row] = bad, 0
        Z = backend.asarray(Z)
        squares = CPU.asarray(backend.moments(Block(Z[:, :40], Z[:, 40:], backend.asarray(w))).squares)
        assert np.flatnonzero(~np.isfinite(squares)).tolist() == [column]


def test_subnormal_float32_values_count(backend):
    X = backend.asarray(np.array([[0], [2.0**-140]], np.float32))
    assert float(backend.moments(Block(X, X[:, :0], None)).squares[0]) == 2.0**-280
    out = backend.xp.empty((2, 1), np.float32)
    backend.affine(X, backend.xp.full((1, 1), 2.0), backend.xp.zeros(1), out)
    assert_array_equal(backend.to_host(out), [[0], [2.0**-139]])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_affine(backend, rng, layout, dtype):
    for n, p, k in [shape for shape in SHAPES if shape[2]] + [(3, 5000, 2), (67, 1000, 3), (35, 2048, 4)]:
        X, coef, intercept = rng.standard_normal((n, p)).astype(dtype), rng.standard_normal((p, k)), rng.random(k)
        out = backend.xp.full((n, k), np.nan)
        model = backend.asarray(np.asfortranarray(coef)), backend.asarray(intercept)
        assert backend.affine(place(backend, X, layout), *model, out)
        assert_allclose(backend.to_host(out), X.astype(np.longdouble) @ coef + intercept, rtol=0, atol=16 * p * EPS)
        X[-1, -1] = np.inf
        assert not backend.affine(place(backend, X, layout), *model, out)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("exact", "tolerance"), [(False, 64 * EPS), (True, 2.0**-85)])
@pytest.mark.parametrize("zero_targets", [0, 2])
def test_gradient(backend, rng, layout, exact, tolerance, zero_targets):
    fractions = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
    for index, shape in enumerate([(1, 1, 1), (301, 3, 1), (130, 17, 2), (9, 131, 5), (11, 4, 35)]):
        p, k = shape[1], shape[2] + zero_targets
        X, Y, w = block = draw(rng, shape, ["f4", "f8"][index % 2], index % 3 != 1)
        model = np.r_[rng.random(p) + 50, rng.random(k) - 9], rng.standard_normal((p, k)), rng.random(k)
        placed = Block(*(place(backend, array, layout) for array in block))
        high, low = map(backend.to_host, backend.gradient(placed, *map(backend.asarray, model), exact))

        origin, coef, level = map(fractions, model)
        design = np.hstack([fractions(X) - origin[:p], np.ones((len(X), 1), int)])
        residual = fractions(np.pad(Y, [(0, 0), (0, zero_targets)])) - origin[p:] - design[:, :p] @ coef - level
        residual *= 1 if w is None else fractions(w)[:, None]
        error = fractions(high) + fractions(low) - design.T @ residual
        assert abs(error).max() <= tolerance * (abs(design).T @ abs(residual)).max()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 160, 1), (4999, 257, 1), (203, 250, 2), (67, 1000, 3), (35, 2048, 4)], ids=str)
@pytest.mark.parametrize("zero_targets", [0, 2])
def test_gradient_of_long_rows(backend, rng, dtype, shape, zero_targets):
    p, k = shape[1], shape[2] + zero_targets
    for weighted in False, True:
        X, Y, w = block = draw(rng, shape, dtype, weighted)
        origin, coef, level = model = np.r_[np.full(p, 50.5), np.full(k, -9.5)], rng.random((p, k)), rng.random(k)
        placed = Block(*(place(backend, array, "C") for array in block))
        high, low = map(backend.to_host, backend.gradient(placed, *map(backend.asarray, model), False))

        design = np.hstack([X.astype(np.longdouble) - origin[:p], np.ones((len(X), 1))])
        Y = np.pad(Y, [(0, 0), (0, zero_targets)])
        residual = (Y - origin[p:] - design[:, :p] @ coef - level) * (w[:, None] if weighted else 1)
        assert abs(high + low - design.T @ residual).max() <= 64 * EPS * (abs(design).T @ abs(residual)).max()


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("dtype", ["f4", ">f8", "i2", "bool"])
def test_transfers_in_many_pieces(backend, rng, monkeypatch, dtype):
    from gpuestimators._device.cuda import transfer

    monkeypatch.setattr(transfer, "THREADED_BYTES", 64)
    monkeypatch.setattr(transfer, "_PIECE_BYTES", 1024)
    whole = rng.integers(0, 3, (700, 300)).astype(dtype)
    views = [whole[:9], whole[:, :5], whole.T[:3], whole.T[:, :7], whole[::-7, ::-9], whole[:, 0]]
    views.append(whole[:12].reshape(3, 4, 300))
    for view, (streamed, nothing) in zip(views, backend.stream((view, None) for view in views), strict=True):
        assert nothing is None
        assert streamed.dtype == (np.float64 if dtype == ">f8" else np.float32)
        assert_array_equal(streamed.get(), view)
        assert_array_equal(backend.to_host(backend.asarray(view)), view)
        assert_array_equal(backend.to_host(streamed[::2]), view[::2])


@pytest.mark.parametrize("shape", [(140_001, 5, 1), (20_001, 70, 2), (3001, 20, 4000)], ids=str)
def test_slabs_filled_by_other_threads_give_the_same_moments(rng, monkeypatch, shape):
    block = draw(rng, shape, "f4", True)
    monkeypatch.setattr(cpu_moments, "blas_threads", lambda: 1)
    alone = CPU.moments(block)
    monkeypatch.setattr(cpu_moments, "blas_threads", lambda: 16)
    for helped, expected in zip(CPU.moments(block), alone, strict=True):
        assert_array_equal(helped, expected)
    if shape[2] < 3:
        check_moments(CPU, block, "C")


@pytest.mark.filterwarnings("error")
def test_overflow_in_another_thread_is_as_quiet_as_in_this_one(monkeypatch):
    monkeypatch.setattr(cpu_moments, "blas_threads", lambda: 16)
    X = np.resize([1e308, -1e308], (40_000, 1))
    with CPU.active():
        assert not np.isfinite(CPU.moments(Block(X, X[:, :0], None), X[0]).squares).any()
