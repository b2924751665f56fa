"""The division of an axis into tiles."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

Position = tuple[int, int]


@dataclass(frozen=True)
class Tiling:
    """Consecutive, possibly unequal, non-empty pieces of an axis."""

    sizes: tuple[int, ...]

    @classmethod
    def regular(cls, length: int, size: int) -> "Tiling":
        """Pieces of `size`, with a ragged last one."""
        return cls(tuple(min(size, length - start) for start in range(0, length, size)))

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def length(self) -> int:
        return sum(self.sizes)

    @property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    @property
    def lower_triangle(self) -> list[Position]:
        """The positions of the tiles on and below the diagonal of a square matrix."""
        return [(i, j) for i in range(len(self)) for j in range(i + 1)]
