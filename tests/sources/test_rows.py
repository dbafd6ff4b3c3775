"""What every source owes the algorithms, whoever holds the rows."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from gpuestimators._data.sources import training_rows


def table(device, block):
    return [np.column_stack([device.to_host(array) for array in block])]


@pytest.mark.parametrize(
    "hold", [np.asarray, sp.csr_array, lambda X: da.from_array(X, 7)], ids=["dense", "csr", "dask"]
)
@pytest.mark.parametrize("index", [slice(5, 18), np.arange(5, 18), np.array([2, 4, 3, 5]), np.array([19, 0, 8, 8, 9])])
def test_parts_of_the_rows_and_targets_come_in_the_order_given(device, block_bytes, rng, hold, index):
    block_bytes(2**7)
    X, Y, w = rng.random((20, 2)), rng.random((20, 5)), rng.random(20)
    rows, _ = training_rows(hold(X), Y, w, device=device, verbose=False)
    part = rows.take(index).take_targets(slice(1, 5)).take(slice(1, None)).take_targets(slice(1, 3))
    expected = np.column_stack([X, Y[:, 2:4], w])[index][1:]
    assert part.shape == (len(expected), 2, 2)
    with part.device.active():
        assert_array_equal(np.concatenate(part.reduce(table, list.__add__, copies=True)), expected)
        assert_array_equal(table(part.device, part.targets())[0], expected[:, 2:])
        assert_array_equal(table(part.device, part.columns())[0], expected[:, :2])


def test_a_memory_map_is_not_cheap_to_read_again(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(4))
    for mode, resident in (None, True), ("r", False):
        X = np.load(tmp_path / "X.npy", mmap_mode=mode)[1:]
        assert training_rows(X, [1, 2, 3], None, device="cpu", verbose=False)[0].resident is resident


def test_rows_know_whether_they_are_row_major():
    X = np.arange(12.0).reshape(3, 4)
    for array, expected in (X, True), (X[::2, :3], True), (np.asfortranarray(X), False), (X[:, ::2], False):
        assert training_rows(array, array[:, 0], None, device="cpu", verbose=False)[0].row_major is expected
