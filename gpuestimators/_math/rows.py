"""What the algorithms may ask of a data set."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuestimators._device.protocol import Array, Block, Device
from gpuestimators._device.sparse import SparseMatrix

Summary = TypeVar("Summary")

WIDEST_SUMMARY = 2**14
"""The most features of sparse or distributed rows that get a p × p summary, which then takes 2 GiB."""


class Rows(Protocol):
    """Rows of features, targets and weights, which can be read any number of times."""

    @property
    def device(self) -> Device:
        """Where blocks are computed on."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers n, p and k of rows, features and targets."""

    @property
    def eps(self) -> float:
        """The machine epsilon of the dtype in which the features are stored."""

    @property
    def resident(self) -> bool:
        """Whether X is dense and lies in the memory of the device, so that reading it again is cheap."""

    @property
    def row_major(self) -> bool:
        """Whether the entries of a row of X are known to lie side by side."""

    @property
    def sparse(self) -> bool:
        """Whether X is held as a sparse matrix."""

    def reduce(
        self,
        summarise: Callable[[Device, Block], Summary],
        merge: Callable[[Summary, Summary], Summary],
        *,
        copies: bool = False,
        sparse: bool = False,
    ) -> Summary:
        """Summarise each block and merge the summaries pairwise, in a fixed order.

        ``copies`` says that ``summarise`` makes float64 copies of its block, so that blocks must be small.
        ``sparse`` says that it hands X only to ``moments``, ``affine``, ``gradient`` and `require_finite`, so that a
        sparse source need not make its blocks dense.

        Both functions may run in another process, on another device. So they hold only host arrays, and a summary is
        made of host arrays, of objects with a method ``to(device)``, and of tuples and lists of these.
        """

    def take(self, index: slice | NDArray[np.intp]) -> "Rows":
        """Some of the rows, at least one, in the order given. Nothing is copied until a block is read."""

    def take_targets(self, columns: slice) -> "Rows":
        """The same rows with a run of the targets, which may be empty."""

    def columns(self) -> Iterator[Array]:
        """Yield X in blocks of whole columns, on the device."""

    def targets(self) -> tuple[Array, Array | None]:
        """Return all of Y and the weights, on the device."""

    def whole(self) -> Block:
        """Return all the rows as one block, in which a sparse X stays sparse."""


def require_finite(device: Device, array: Array, name: str, first_column: int = 0) -> None:
    """Raise `ValueError` for NaN or infinity in an (n, p) array or sparse matrix."""
    xp = device.xp
    values = array.data[:, None] if isinstance(array, SparseMatrix) else array
    step = max(device.block_bytes // max(values.shape[1], 1), 1)
    for start in range(0, len(values) if values.size else 0, step):
        finite = xp.isfinite(values[start : start + step])
        # Unlike all(), which CuPy gives to a single thread block, this minimum uses the whole card.
        if not finite.view(xp.uint8).min():
            row, column = divmod(int(finite.argmin()), values.shape[1])
            what = "NaN (a missing value)" if xp.isnan(values[start + row, column]) else "infinity"
            column = column if values is array else int(array.indices[start + row])
            where = f" in column {first_column + column}" if first_column + array.shape[1] > 1 else ""
            raise ValueError(f"Input {name} contains {what}{where}. Drop those rows or impute the values.")


def require_finite_block(device: Device, block: Block) -> None:
    require_finite(device, block.X, "X")
    require_finite(device, block.Y, "y")
