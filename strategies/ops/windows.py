"""The geometry of a sliding window along one axis, shared by convolution and pooling."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Window:
    size: int
    """Of the input axis."""
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool = False

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def count(self) -> int:
        """How many positions the window takes. Below 1, it does not fit."""
        slack = self.before + self.size + self.after - self.extent
        if not self.ceil_mode:
            return slack // self.stride + 1
        count = -(-slack // self.stride) + 1
        # A last window must start in the input or in the padding before it.
        return count - ((count - 1) * self.stride >= self.before + self.size)

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the padding."""
        end = (self.count - 1) * self.stride + self.extent
        return max(end - self.before - self.size - self.after, 0)

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after + self.overhang
