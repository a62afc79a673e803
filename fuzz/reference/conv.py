"""Convolutions. One correlation and its two transposes serve every forward and backward pass."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.plain import Dot
from ulpfuzz.arithmetic.steps import contract
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.ops.conv import conv_windows
from ulpfuzz.strategies.ops.windows import Window

from .windows import gather, last, scatter, scatter_whole, taps

_PATCH_ELEMENTS = 1 << 21
"""Windows are copied out this many elements at a time."""


@dataclass(frozen=True)
class _Convolution:
    """Maps an image [batch, channels, *sizes] to features [batch, filters, *positions]."""

    windows: list[Window]
    groups: int

    def _grouped(self, x: Array) -> Array:
        """[batch, group, channel, element]"""
        return x.reshape(len(x), self.groups, x.shape[1] // self.groups, math.prod(x.shape[2:]))

    def _patches(self, image: Array) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Parts of the features, and their windows as [batch, group, channel and tap, position].

        A part has whole images where they fit, since a product of few positions starves BLAS.
        """
        rank, view = len(self.windows), gather(image, self.windows)
        terms = image.shape[1] // self.groups * math.prod(view.shape[-rank:])
        images = max(_PATCH_ELEMENTS // max(math.prod(view.shape[1:]), 1), 1)
        rows = max(_PATCH_ELEMENTS * view.shape[2] // max(view[:images].size, 1), 1)
        starts = range(0, max(len(view), 1), images), range(0, view.shape[2], rows)
        for first, top in itertools.product(*starts):
            index = slice(first, first + images), slice(None), slice(top, top + rows)
            part = view[index]
            positions = math.prod(part.shape[2:-rank])
            part = np.moveaxis(part, range(-rank, 0), range(2, 2 + rank))
            yield index, part.reshape(len(part), self.groups, terms, positions)

    def _correlate(self, image: Array, weight: Array, dot: Dot) -> Array:
        filters = weight.reshape(self.groups, len(weight) // self.groups, -1)
        result = np.empty((len(image), len(weight), *(w.count for w in self.windows)), image.dtype)
        for index, patches in self._patches(image):
            result[index] = dot(filters, patches).reshape(result[index].shape)
        return result

    def _spread(self, features: Array, weight: Array, dot: Dot) -> Array:
        shape = (len(features), self.groups * weight.shape[1], *features.shape[2:])
        filters = weight.reshape(self.groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        grouped = self._grouped(features)
        if math.prod(weight.shape[2:]) > grouped.shape[-1]:  # The shorter loop is the faster.
            flat = np.moveaxis(filters, 2, -1).reshape(self.groups, -1, filters.shape[2])
            columns = (grouped[..., at : at + 1] for at in range(grouped.shape[-1]))
            kernels = (dot(flat, own).reshape(*shape[:2], *weight.shape[2:]) for own in columns)
            return scatter_whole(kernels, self.windows)
        parts = (dot(filters[last(*tap)], grouped).reshape(shape) for tap in taps(self.windows))
        return scatter(parts, self.windows)

    def _match(self, image: Array, features: Array, dot: Dot) -> Array:
        total = sum(
            _summed_products(self._grouped(features[index]), patches, dot)
            for index, patches in self._patches(image)
        )
        return np.reshape(total, (features.shape[1], -1, *(w.kernel for w in self.windows)))

    @property
    def _padded(self) -> bool:
        return any(window.before or window.after for window in self.windows)

    def features(self, image: Bounded, weight: Bounded, bias: Bounded | None = None) -> Bounded:
        result = contract(self._correlate, image, weight, math.prod(weight.shape[1:]), bias, True)
        return _if_finite(result, weight) if self._padded else result

    def image(self, features: Bounded, weight: Bounded, bias: Bounded | None = None) -> Bounded:
        terms = weight.shape[0] // self.groups * math.prod(weight.shape[2:])
        return _if_finite(contract(self._spread, features, weight, terms, bias, True), weight)

    def weight(self, image: Bounded, features: Bounded) -> Bounded:
        terms = features.shape[0] * math.prod(features.shape[2:])
        result = contract(self._match, image, features, terms, None, True)
        return _if_finite(_if_finite(result, features), image)


def _summed_products(features: Array, patches: Array, dot: Dot) -> Array:
    """Over the batch and the positions. Each image's own product is as large as the weight."""
    if math.prod(features.shape[:3]) * patches.shape[2] > _PATCH_ELEMENTS:
        features, patches = (
            np.moveaxis(x, 0, 2).reshape(1, *x.shape[1:3], -1) for x in (features, patches)
        )
    return np.asarray(dot(features, patches.swapaxes(2, 3)).sum(0))


def _if_finite(result: Bounded, factor: Bounded) -> Bounded:
    """A kernel may skip the zeros of padding and strides, or multiply `factor` by them."""
    finite = factor.value.dtype.kind != "f" or np.isfinite(factor.value).all()
    return result if finite else result.widened(np.array(np.inf))


def _set_up(input: Bounded, weight: Bounded, params: dict[str, Any]) -> _Convolution:
    return _Convolution(conv_windows(input.shape, weight.shape, params), params["groups"])


def _batched(x: Bounded, weight: Bounded) -> Bounded:
    return x.reshape(1, *x.shape) if x.ndim < weight.ndim else x


def _per_channel(bias: Bounded | None, weight: Bounded) -> Bounded | None:
    return bias and bias.reshape(*bias.shape, *(1,) * (weight.ndim - 2))


def _bias_gradient(grad: Bounded) -> Bounded:
    return grad.sum((0, *range(2, grad.ndim)), final=True)


def _conv(input: Bounded, weight: Bounded, bias: Bounded | None, **params: Any) -> Bounded:
    conv = _set_up(input, weight, params)
    return conv.features(_batched(input, weight), weight, _per_channel(bias, weight))


def _conv_backward(
    grad: Bounded, input: Bounded, weight: Bounded, bias: Bounded | None, **params: Any
) -> dict[str, Bounded]:
    conv, grad = _set_up(input, weight, params), _batched(grad, weight)
    return {
        "input": conv.image(grad, weight),
        "weight": conv.weight(_batched(input, weight), grad),
        "bias": _bias_gradient(grad),
    }


conv1d = conv2d = conv3d = _conv
conv1d_backward = conv2d_backward = conv3d_backward = _conv_backward


def _transposed(input: Bounded, weight: Bounded, bias: Bounded | None, **params: Any) -> Bounded:
    conv = _set_up(input, weight, params)
    features = _extended(_batched(input, weight), conv)
    return conv.image(features, weight, _per_channel(bias, weight))


def _extended(features: Bounded, conv: _Convolution) -> Bounded:
    """An output padding as large as the stride makes room for windows that have no input."""
    shape = (*features.shape[:2], *(window.count for window in conv.windows))

    def extend(x: Array) -> Array:
        result = np.zeros(shape, x.dtype)  # np.pad would put int64 zeros among Python's integers.
        result[tuple(map(slice, x.shape))] = x
        return result

    return features if shape == features.shape else features.rearranged(extend)


def _transposed_backward(
    grad: Bounded, input: Bounded, weight: Bounded, bias: Bounded | None, **params: Any
) -> dict[str, Bounded]:
    conv, grad, input = (
        _set_up(input, weight, params),
        _batched(grad, weight),
        _batched(input, weight),
    )
    return {
        "input": conv.features(grad, weight).rearranged(lambda x: x[*map(slice, input.shape)]),
        "weight": conv.weight(grad, _extended(input, conv)),
        "bias": _bias_gradient(grad),
    }


conv_transpose1d = conv_transpose2d = conv_transpose3d = _transposed
conv_transpose1d_backward = conv_transpose2d_backward = _transposed_backward
conv_transpose3d_backward = _transposed_backward
