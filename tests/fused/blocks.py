"""The loops, loads and example tensors that the fused kernels share."""

import torch
import torch.nn.functional as F


def blocks(length, size, drop_tail=False):
    """Return the slices that tile an axis. A short last slice stands for a masked tail."""
    if drop_tail and length > size:
        length -= length % size
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def padded(tile, size):
    """Return a tile with its tail lanes filled with zeros, as a load with `other=0` fills them."""
    return F.pad(tile, (0, size - tile.shape[-1]))


def rows(tensor):
    return tensor.reshape(-1, tensor.shape[-1])


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.float32)


def as_if_contiguous(tensor):
    """Return what a kernel reads when it takes the data pointer and ignores the strides."""
    stored = tensor.untyped_storage().nbytes() // tensor.element_size()
    memory = tensor.as_strided((stored,), (1,), 0)
    # Wrapping keeps the read inside the storage of an expanded tensor.
    offsets = (tensor.storage_offset() + torch.arange(tensor.numel())) % stored
    return memory[offsets].view(tensor.shape)


def overwrite(tensor, values):
    """Store through the data pointer, which autograd's version counter does not see."""
    if tensor.is_contiguous():
        tensor.data.copy_(values.view(tensor.shape))


def online_step(scores, maximum):
    """Return the new running maximum, the tile's exponentials and the factor for earlier sums."""
    new_maximum = torch.maximum(maximum, scores.amax(-1, keepdim=True))
    # Until a row meets an unmasked score its maximum is -inf, and -inf - -inf is NaN.
    shift = new_maximum.masked_fill(new_maximum == -torch.inf, 0)
    return new_maximum, torch.exp(scores - shift), torch.exp(maximum - shift)


def seeded():
    return torch.Generator().manual_seed(0)


def leaves(dtype, *shapes):
    """Return seeded normal tensors that require gradients."""
    generator = seeded()
    return tuple(
        torch.randn(shape, generator=generator).to(dtype).requires_grad_() for shape in shapes
    )
