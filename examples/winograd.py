"""A Winograd F(2x2, 3x3) convolution, as a kernel file: ulpfuzz run --backends examples/winograd.py

Each 4x4 tile of the input gives 2x2 outputs with 16 products, where a direct kernel takes 36. Like
kernels for matrix hardware, it holds the transformed input tiles in the input's dtype, and
accumulates in float32. The matrices are those of Lavin and Gray (arXiv:1509.09308).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

TRAITS = {"fast_conv"}

INPUT = np.float32([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
FILTER = np.float32([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
OUTPUT = np.float32([[1, 1, 1, 0], [0, 1, -1, -1]])


def conv2d(input, weight, bias, padding, groups):
    """It names no stride or dilation, so cases that set them are unsupported."""
    if weight.shape[2:] != (3, 3) or input.ndim != 4 or input.dtype not in (np.float16, np.float32):
        raise NotImplementedError
    top, left = (1, 1) if padding == "same" else padding
    batch, _, height, width = input.shape
    rows, columns = height + 2 * top - 2, width + 2 * left - 2
    margins = (0, 0), (0, 0), (top, top + rows % 2), (left, left + columns % 2)
    padded = np.pad(input.astype(np.float32), margins)
    tiles = sliding_window_view(padded, (4, 4), (2, 3))[:, :, ::2, ::2]

    tiles = (INPUT @ tiles @ INPUT.T).astype(input.dtype).astype(np.float32)
    filters = FILTER @ weight.astype(np.float32) @ FILTER.T
    tiles = tiles.reshape(batch, groups, weight.shape[1], *tiles.shape[2:])
    filters = filters.reshape(groups, -1, *filters.shape[1:])
    blocks = OUTPUT @ np.einsum("ngcyxij,gkcij->ngkyxij", tiles, filters) @ OUTPUT.T

    output = blocks.swapaxes(4, 5).reshape(
        batch, len(weight), rows + rows % 2, columns + columns % 2
    )
    output = output[:, :, :rows, :columns] + (0 if bias is None else bias[:, None, None])
    return output.astype(input.dtype)
