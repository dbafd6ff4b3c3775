"""The row primitives of `Device` for blocks whose X is sparse, at a cost that follows its entries.

Subtracting an origin would fill the matrix, and is not needed where a column is mostly zero: if its entries carry at
most half of the weight, its mean is less than its spread. The other columns are few, and are treated as dense.
"""

from typing import Any

from gpuestimators._device import portable, twofold
from gpuestimators._device.protocol import Array, Block, Device, Moments
from gpuestimators._device.sparse import SparseMatrix

# Columns that have entries in more of the rows than this are multiplied faster as dense ones.
_CROWDED = 1 / 8


def full_columns(X: SparseMatrix, w: Array | None) -> Array:
    """A mask of the columns whose entries carry more than half of the weight."""
    return X.column_sums(X.xp.ones(len(X.data)), w) > (len(X) if w is None else w.sum(dtype=X.dtype)) / 2


def weighted(X: SparseMatrix, w: Array | None) -> tuple[SparseMatrix, Array]:
    """Return √w X, and √w as a column."""
    root = X.xp.ones(len(X)) if w is None else X.xp.sqrt(w, dtype=X.dtype)
    return X if w is None else X.with_data(X.data * root[X.owners]), root[:, None]


class SparseBlocks:
    """A `Device` that takes a `SparseMatrix` for X, and leaves all else to the device that it wraps."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def affine(self, X: SparseMatrix, coef: Array, intercept: Array, out: Array) -> bool:
        out[...] = X @ coef + intercept
        return bool(self.xp.isfinite(abs(out).max()))

    def moments(self, block: Block, origin: Array | None = None) -> Moments:
        """As `Device.moments`, but the origin of a column that is mostly zero is always zero."""
        device, xp = self._device, self._device.xp
        X, Y, w = block
        if not isinstance(X, SparseMatrix):
            return device.moments(block, origin)
        (n, p), k = X.shape, Y.shape[1]
        counts = X.column_sums(xp.ones(len(X.data)))
        mask = counts > _CROWDED * n
        if w is not None:
            mask |= full_columns(X, w)
        # The dense part also sums the targets and the weights, so it is never left empty.
        mask[counts.argmax()] = True
        dense = xp.flatnonzero(mask)
        shifted = xp.concatenate([dense, p + xp.arange(k)])
        d = len(dense)

        def piece(span: slice) -> Block:
            return Block(X.rows(span).dense(dense), Y[span], None if w is None else w[span])

        pieces = list(portable.spans(n, device.block_bytes // (8 * (d + k))))
        if origin is None:
            heaviest = 0 if w is None else int(w.argmax())
            shift = portable.median_row(xp, piece(next(span for span in pieces if heaviest < span.stop)))
        else:
            shift = device.asarray(origin)[shifted]

        scaled, root = weighted(X.without(dense), w)
        rest = _Split(scaled)
        origin, sums, squares = xp.zeros((3, p + k))
        weight, corner, cross = 0.0, xp.zeros((d, d + k)), xp.zeros((p, d + k + 1))
        for span in pieces:
            part = piece(span)
            moments = device.moments(part, shift)
            weight += moments.weight
            sums[shifted] += device.asarray(moments.sums)
            squares[shifted] += device.asarray(moments.squares)
            corner += device.asarray(moments.products)
            right = xp.concatenate([part.X - shift[:d], part.Y - shift[d:], xp.ones((len(part.X), 1))], axis=1)
            right *= root[span]
            cross += rest.transposed_times(span, right)

        products = xp.concatenate([rest.gram(), xp.empty((p, k))], axis=1)
        products[:, shifted] = cross[:, :-1]
        products[dense, :p] = cross[:, :d].T
        products[dense[:, None], shifted] = corner
        origin[shifted] = shift
        sums[:p] += cross[:, -1]
        squares[:p] = products.diagonal()
        host = device.to_host
        return Moments(host(origin), weight, host(sums), host(squares), device.algebra(p, k).asarray(products))

    def gradient(self, block: Block, origin: Array, coef: Array, level: Array, exact: bool) -> twofold.Pair:
        """As `Device.gradient`, and always exact, which leaves enough digits to subtract the origin afterwards."""
        xp, (p, k) = self.xp, coef.shape
        X, Y, w = block
        shift = twofold.SlicedMatrix(xp, (origin[None, :p], 0.0)).times((coef, 0.0))
        offset = twofold.add(shift, twofold.two_sum(-origin[p:], -level))
        total, drift = (xp.zeros((p, k)), 0.0), (xp.zeros((1, k)), 0.0)
        # About sixteen arrays of this height are alive at once.
        for span in portable.spans(len(X), max(self.block_bytes // (64 * k), p)):
            design = _SlicedSparse(X.rows(span), None if w is None else w[span])
            targets = portable.padded(xp, Y[span], k).astype(X.dtype)
            residual = twofold.add(twofold.add((targets, 0.0), offset), design.times(-coef))
            if w is not None:
                residual = twofold.scale(residual, w[span, None].astype(X.dtype))
            total = twofold.add(total, design.transposed_times(residual))
            ones = twofold.SlicedMatrix(xp, (xp.ones((len(residual[0]), 1)), 0.0))
            drift = twofold.add(drift, ones.transposed_times(residual))
        # A constant column must cancel exactly, so that its coefficient stays zero.
        counted = xp.ones(len(X), bool) if w is None else w > 0
        matches = X.column_sums((X.data == origin[X.indices]).astype(X.dtype), counted)
        varies = (matches < xp.count_nonzero(counted))[:, None]
        high, low = (varies * part for part in twofold.add(total, twofold.scale(drift, -origin[:p, None])))
        return xp.concatenate([high, drift[0]]), xp.concatenate([low, drift[1]])


class _Split:
    """A sparse matrix as high + low, so that its sums of products are good to the last bit at any length.

    One-hot columns add the same term over and over, and then rounding errors do not cancel: after a thousand terms, a
    singular design passes for a regular one. But the high parts are whole multiples of 2⁻²⁵ of their column's norm,
    so by Cauchy and Schwarz their products add up without rounding. The low parts are too small to matter much, and
    for counts and indicators they are zero.
    """

    def __init__(self, X: SparseMatrix) -> None:
        self._xp = X.xp
        self._high = X.with_data(self._coarse(X.data, X.column_sums(X.data * X.data), X.indices))
        low = X.data - self._high.data
        self._low = X.with_data(low) if X.xp.count_nonzero(low) else None

    def gram(self) -> Array:
        total = self._high.gram(self._high.data)
        if self._low is not None:
            total += self._low.gram(2 * self._high.data + self._low.data)
        total /= 2
        return total + total.T

    def transposed_times(self, rows: slice, right: Array) -> Array:
        high, coarse = self._high.rows(rows), self._coarse(right, self._xp.ones(len(right)) @ (right * right))
        tail = high.transposed_times(right - coarse)
        if self._low is not None:
            tail += self._low.rows(rows).transposed_times(right)
        return high.transposed_times(coarse) + tail

    def _coarse(self, values: Array, squares: Array, columns: Any = slice(None)) -> Array:
        shifter = (1.5 * 2.0**27 * twofold.power_of_two(self._xp, self._xp.sqrt(squares)))[columns]
        coarse = values + shifter
        coarse -= shifter
        return coarse


class _SlicedSparse:
    """`twofold.SlicedMatrix` for a sparse matrix: slices of so few bits that their products are not rounded."""

    def __init__(self, X: SparseMatrix, w: Array | None) -> None:
        self._xp = xp = X.xp
        self._bits = (50 - max(X.shape).bit_length()) // 2
        # Slices are cut relative to a column's largest entry, which a row that does not count must not set.
        data = X.data if w is None else xp.where(w[X.owners] > 0, X.data, 0.0)
        largest = xp.zeros(X.shape[1])
        xp.maximum.at(largest, X.indices, abs(data))
        unit = twofold.power_of_two(xp, largest)
        self._unit, self._occupied = unit[:, None], largest[:, None] > 0
        self._slices = [X.with_data(piece) for piece in self._cut(data / unit[X.indices])]

    def times(self, right: Array) -> twofold.Pair:
        return self._product([piece.__matmul__ for piece in self._slices], (right * self._unit * self._occupied, 0.0))

    def transposed_times(self, right: twofold.Pair) -> twofold.Pair:
        high, low = self._product([piece.transposed_times for piece in self._slices], right)
        return high * self._unit, low * self._unit

    def _cut(self, rest: Array) -> list[Array]:
        slices = []
        for depth in (1, 2):
            shifter = 1.5 * 2.0 ** (52 - depth * self._bits)
            slices.append((rest + shifter) - shifter)
            rest = rest - slices[-1]
        return [*slices, rest]

    def _product(self, left: list[Any], right: twofold.Pair) -> twofold.Pair:
        unit = twofold.power_of_two(self._xp, abs(right[0]).max(axis=0))
        (a1, a2, a3), (b1, b2, b3) = left, self._cut(right[0] / unit)
        b3 += right[1] / unit
        high, error = twofold.two_sum(a1(b1), a1(b2) + a2(b1))
        high, low = twofold.two_sum(high, error + (a1(b3) + a2(b2 + b3) + a3(b1 + b2 + b3)))
        return high * unit, low * unit
