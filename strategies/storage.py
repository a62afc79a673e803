"""Sparse storage formats, and the index and value arrays that hold a tensor in each."""

import math
from dataclasses import dataclass

import numpy as np

from .choices import Choices
from .dtypes import DTYPES, Array, Shape, portable
from .errors import CaseError, require, shown, unknown

FORMATS = ("dense", "coo", "csr", "csc", "bsr", "bsc")
"""From the plainest."""


@dataclass(frozen=True)
class Storage:
    format: str = "dense"
    dense_dims: int = 0
    """How many trailing axes each stored entry holds in full."""
    block: tuple[int, int] = (1, 1)
    explicit_zeros: bool = False
    """Also store every second entry that is zero."""
    duplicates: bool = False
    """Store each entry twice, as two parts that add up exactly."""

    @property
    def sparse(self) -> bool:
        return self.format != "dense"

    @property
    def blocked(self) -> bool:
        return self.format in ("bsr", "bsc")

    def check(self, shape: Shape) -> None:
        if self.format not in FORMATS:
            raise CaseError("storage", unknown("storage", self.format, FORMATS))
        if not self.sparse:
            require(self == DENSE, "storage", "sparse options need a sparse storage, such as 'coo'")
            return
        needed = 1 if self.format == "coo" else 2
        require(
            0 <= self.dense_dims <= len(shape) - needed,
            "dense_dims" if self.dense_dims else "storage",
            f"{self.format} needs {needed} or more sparse axes; "
            f"found shape {shown(shape)} with {self.dense_dims} dense",
        )
        require(not self.duplicates or self.format == "coo", "duplicates", "only coo can hold them")
        require(self.blocked or self.block == (1, 1), "block", "only bsr and bsc have blocks")
        if self.blocked:
            matrix = shape[: len(shape) - self.dense_dims][-2:]
            require(
                len(self.block) == 2
                and all(b > 0 and n % b == 0 for n, b in zip(matrix, self.block, strict=True)),
                "block",
                f"found {shown(self.block)}; expected two sizes that divide {shown(matrix)}",
            )

    def encode(self, dense: Array) -> dict[str, Array]:
        """The arrays that a framework's sparse constructor takes, in its order."""
        return self._coordinates(dense) if self.format == "coo" else self._compressed(dense)

    def _stored(self, entries: Array, rank: int) -> Array:
        stored = np.array((entries != 0).any(axis=tuple(range(rank, entries.ndim))), order="C")
        if self.explicit_zeros:
            stored.reshape(-1)[::2] = True
        return stored

    def _coordinates(self, dense: Array) -> dict[str, Array]:
        stored = self._stored(dense, dense.ndim - self.dense_dims)
        indices, values = np.array(np.nonzero(stored), np.int64), dense[stored]
        if self.duplicates:
            if values.dtype.kind == "i":
                half = values // 2
            else:
                half = (values / 2).astype(values.dtype)
                # A backend that flushes subnormals would lose both halves of a small normal.
                normal = np.abs(portable(half)) >= DTYPES[values.dtype.name].smallest_normal
                half[~(np.isfinite(values) & normal) | (half + half != values)] = 0
            indices = np.concatenate([indices, indices[:, ::-1]], axis=1)
            values = np.concatenate([values - half, half[::-1]])
        return {"indices": indices, "values": values}

    def _compressed(self, dense: Array) -> dict[str, Array]:
        split = dense.ndim - self.dense_dims
        batch, (rows, columns) = dense.shape[: split - 2], dense.shape[split - 2 : split]
        tail, (height, width), count = dense.shape[split:], self.block, math.prod(batch)
        blocks = dense.reshape(count, rows // height, height, columns // width, width, *tail)
        blocks = blocks.swapaxes(2, 3)
        if self.format in ("csc", "bsc"):
            blocks = blocks.swapaxes(1, 2)
        stored = self._stored(blocks, 3)
        # Every matrix of a batch must store equally many entries, so some store zeros.
        most = int(stored.sum(axis=(1, 2)).max(initial=0))
        lacking = most - stored.sum(axis=(1, 2), keepdims=True)
        free = (~stored).reshape(count, math.prod(stored.shape[1:]))
        stored |= free.cumsum(axis=1).reshape(stored.shape) <= lacking
        starts = np.zeros((count, stored.shape[1] + 1), np.int64)
        stored.sum(axis=2).cumsum(axis=1, out=starts[:, 1:])
        entry = (*self.block, *tail) if self.blocked else tail
        return {
            "starts": starts.reshape(*batch, starts.shape[1]),
            "indices": np.nonzero(stored)[2].astype(np.int64).reshape(*batch, most),
            "values": blocks[stored].reshape(*batch, most, *entry),
        }


DENSE = Storage()


def draw_storage(draw: Choices, shape: Shape) -> Storage:
    """A sparse storage that fits a shape of rank 1 or more."""
    rank = len(shape)
    format = draw.pick(("coo", "coo", *FORMATS[1:])) if rank >= 2 else "coo"
    spare = rank - (1 if format == "coo" else 2)
    dense_dims = draw.integer(1, spare) if spare and draw.chance(35) else 0
    height, width = (
        draw.pick([b for b in (1, 2, 3, 4) if n % b == 0]) if format in ("bsr", "bsc") else 1
        for n in (1, *shape[: rank - dense_dims])[-2:]
    )
    duplicates = format == "coo" and draw.chance(30)
    return Storage(format, dense_dims, (height, width), draw.chance(20), duplicates)
