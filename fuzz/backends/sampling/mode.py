"""The dispatch mode of one sampled run: each op is redone in float64, and then given its noise."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ulpfuzz.oracle.runs import EXACT, TIES

from ..own.aten import Call, Mode, heeding_views, mapped, tensors_in
from . import ties
from .noise import Noise
from .rules import Rules, are_whole
from .shadows import Shadows, is_rounded
from .steps import LEFT_OPEN, Kind, kind_of
from .widening import Computed, computed, forms_of, widened

Watcher = Callable[[Call, torch.Tensor], None]
"""Sees each step with the float64 values of its first result."""


def _use_libraries(onednn: bool, cudnn: bool) -> None:
    """PyTorch's own test harness forbids assigning the public attributes."""
    torch._C._set_mkldnn_enabled(onednn)
    torch._C._set_cudnn_enabled(cudnn)


class Sampling(Mode):  # type: ignore[no-untyped-call]
    def __init__(
        self,
        run: int,
        traits: Collection[str],
        tile: torch.dtype | None,
        watcher: Watcher | None = None,
    ) -> None:
        """`run` is a number of `oracle.runs`. `Rules` says what `tile` is for."""
        super().__init__()
        self.shadows, self._watcher = Shadows(), watcher
        self._rules: Rules | None = None
        self._directions = dict(zip(TIES, (ties.rising, ties.falling), strict=True)).get(run)
        if run not in (EXACT, *TIES):
            noise = Noise(run)
            self._rules = Rules(noise, traits, tile)
            self._directions = partial(ties.at_random, noise)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The libraries' fused ops are switched off, since they have no kernels for float64."""
        before = torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled()
        try:
            _use_libraries(False, False)
            with sdpa_kernel(SDPBackend.MATH), self:
                yield
        finally:
            _use_libraries(*before)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        call = Call.of(func, args, kwargs or {})
        if call.composite:
            with self:
                return func.decompose(*args, **(kwargs or {}))
        if call.views:
            return func(*args, **(kwargs or {}))
        if not any(map(is_rounded, call.operands)) and call.name not in LEFT_OPEN:
            result = call.run()
            if not any(map(is_rounded, tensors_in(result))):
                for target in call.changed:
                    self.shadows.forget(target)
                return result
        with heeding_views():
            return self._redone(call)

    def _computed(self, call: Call, kind: Kind, wide: Call) -> tuple[Computed, bool]:
        """And whether it has added up terms that are not whole."""
        if self._rules is None or kind not in (Kind.PRODUCT, Kind.OTHER):
            return computed(call, wide), False
        if are_whole(wide.operands) and are_whole(tensors_in(found := computed(call, wide))):
            return found, False
        pairs = zip(wide.operands, call.operands, strict=True)
        terms = [self._rules.terms(values, own.dtype, kind) for values, own in pairs]
        return computed(call, widened(call, terms)), True

    def _redone(self, call: Call) -> Any:
        kind, targets, rules = kind_of(call), call.changed, self._rules
        shadows = {id(own): self.shadows.of(own) for own in call.operands}
        wide = widened(call, [shadows[id(own)] for own in call.operands])
        found, summed = self._computed(call, kind, wide)
        found = found._replace(result=ties.signed_as_usual(call, found.result))
        if self._directions and not targets:
            found = Computed(ties.decided(wide, kind, found.result, self._directions), [])
        if call.name.removesuffix("_") == "relu":
            ties.mark_kinks(wide.operands[0], found.result)
        fresh = found.fresh

        def finished(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
            if kind in (Kind.MOVE, Kind.CHOICE) or not is_rounded(values):
                return values
            if dtype.itemsize == 1:  # A cast to 8 bits is part of the formula.
                return values.to(dtype).to(values.dtype)
            if rules is None:
                return values
            values = rules.of_formula(wide, fresh, values, dtype)
            return rules.rounded(rules.total(values, dtype) if summed else values, dtype)

        places = {id(values): target for values, target in zip(found.written, targets, strict=True)}
        for values, target in zip(found.written, targets, strict=True):
            self.shadows.write(target, finished(values, target.dtype))
        for values, (dtype, device) in zip(fresh, forms_of(call) if fresh else (), strict=True):
            places[id(values)] = self.shadows.new(finished(values, dtype), dtype, device)
        if self._watcher and places:
            self._watcher(call, self.shadows.of(next(iter(places.values()))))
        return mapped(lambda own: places[id(own)], found.result)
