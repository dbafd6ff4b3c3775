"""What the algorithms may ask of a device."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import DTypeLike, NDArray

from gpuestimators._device.factorizations import Factorizations
from gpuestimators._device.grams import Grams
from gpuestimators._device.rough import Rough

Array: TypeAlias = Any
"""A NumPy or a CuPy array. The two share an interface but no base class."""


class Block(NamedTuple):
    """Some rows on a device, each array in float32 or float64 and with any strides."""

    X: Array  # (n, p)
    Y: Array  # (n, k); k may be 0
    w: Array | None  # (n,), not negative; None means all ones


class Moments(NamedTuple):
    """Weighted float64 sums over the rows of Z = [X Y] − origin, which has q = p + k columns."""

    origin: Array  # (q,)
    weight: float  # Σ w
    sums: Array  # (q,)    Σ w z
    squares: Array  # (q,)    Σ w z²
    products: Array  # (p, q)  Σ w z[:p] zᵀ


class Device(Protocol):
    """A place where arrays live and are computed on."""

    name: str
    """``"cpu"`` or ``"cuda:N"``."""
    xp: Any
    """NumPy or CuPy."""
    linalg: Factorizations
    grams: Grams
    rough: Rough

    def active(self) -> AbstractContextManager[Any]:
        """Make this the calling thread's device. Every public entry point does so once, around all its work."""

    def asarray(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """Bring an array here from any device; no copy is made of one that is here already."""

    def to_host(self, array: Array, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return an array of this device as a NumPy array: ``out`` if given, row-major and of the same dtype."""

    def stream(self, groups: Iterable[tuple[Array | None, ...]]) -> Iterator[tuple[Any, ...]]:
        """Bring each group of arrays here as floats (see `float_dtype`), working ahead of the consumer."""

    def algebra(self, p: int, k: int) -> "Device":
        """The device that keeps and solves summaries of p features and k targets.

        A small summary is solved on the host in less time than a GPU takes to launch the steps.
        """

    @property
    def block_bytes(self) -> int:
        """The size for a block's temporaries. It follows the memory limit, not free memory, so results repeat."""

    def reserve(self, n_bytes: int, purpose: str, remedy: str) -> None:
        """Raise `MemoryError` unless this much more memory can be allocated."""

    def moments(self, block: Block, origin: Array | None = None) -> Moments:
        """Sum a block in one read, in chains of at most 512 rows. Only the products stay on ``algebra(p, k)``.

        The default origin is the median of a few rows of positive weight. Being a stored value, it leaves constant
        columns exactly zero. NaN or infinity anywhere in a column makes its entry of ``squares`` not finite.
        """

    def affine(self, X: Array, coef: Array, intercept: Array, out: Array) -> bool:
        """Set out (n, k) to X @ coef + intercept, computed in float64, and say whether all of it is finite."""

    def distances(self, X: Array, origin: Array, whitener: Array) -> Array:
        """Return ‖whitener (x − origin)‖² in float64 for each row x of X, where the whitener is lower triangular."""

    def equilibrate(self, a: Array, scale: Array) -> tuple[Array, Array, Array]:
        """For a (count, n, n) and S = a / (scale scaleᵀ), return (S + Sᵀ) / 2, max |S − Sᵀ| and the former's 1-norm."""

    def has_margin(self, a: Array, relative: float, absolute: float, symmetry_tol: float) -> Array:
        """Say for each member, scaled to a unit diagonal as S, whether S − (relative ‖S‖₁ + absolute) I factorizes.

        The factorization is Cholesky's, in float64. A member whose asymmetry may exceed the tolerance fails.
        """

    def misfit(self, predictions: Array, targets: Array | None, weights: Array) -> Array:
        """Return Σᵢ weights[i, a] (predictions[i, a, j] − targets[i, j])² for each a and j. None means zeros."""

    def gradient(self, block: Block, origin: Array, coef: Array, level: Array, exact: bool) -> tuple[Array, Array]:
        """Return [X − origin, 1]ᵀ W R, of shape (p + 1, k), for R = (Y − origin) − (X − origin) coef − level.

        Y may have fewer than k columns, and the rest are then zeros. The result is a sum (high, low). With ``exact`` it
        is good to about twice the precision of float64.
        """
