"""Products in float32, as ``device.rough``: too coarse for an answer, and good enough to precondition one."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from gpuestimators._device.protocol import Block, Moments


class Rough(Protocol):
    def pays(self, n: int, p: int, k: int, passes: int, row_major: bool) -> bool:
        """Whether `moments` and this many gradients of k columns take less time than float64 moments."""

    def moments(self, block: "Block") -> "Moments":
        """`Device.moments` of rows rounded to float32 or coarser, for a shape that `pays`.

        Nothing is checked, so what does not fit in that format comes out as zero, infinity or NaN.
        """
