"""Runs in a worker, or in the user's own test: a torch module as a `Network`."""

import copy
import dataclasses
import inspect
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.errors import UsageError

from ..network import MOST_STEPS, Arrays, Call, Network, Port, Slot, Watch, step_towards
from .capture import Capture, to_numpy
from .outside import Exports, around_functions

_SHIFTS = ("bias", "mean")
_VARIANCES = ("var", "variance")


def _leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    """The tensors and numbers in any nesting of lists, dicts and dataclasses."""
    if isinstance(value, torch.Tensor | np.ndarray | int | float):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}")
    elif dataclasses.is_dataclass(value):
        yield from _leaves(
            {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}, path
        )
    elif isinstance(value, list | tuple):
        for position, item in enumerate(value):
            yield from _leaves(item, f"{path}[{position}]")


def _arrays(value: object, path: str) -> Iterator[tuple[str, Array]]:
    for place, leaf in _leaves(value, path):
        yield place, to_numpy(leaf) if isinstance(leaf, torch.Tensor) else np.asarray(leaf)


def _to_torch(values: Array) -> torch.Tensor:
    narrow = values.dtype.name == "bfloat16"
    return torch.tensor(values.astype(np.float32)).bfloat16() if narrow else torch.tensor(values)


def _is_mask(buffer: torch.Tensor) -> bool:
    plain = (buffer == 0) | (buffer == 1) | (buffer <= -1e4)
    return buffer.ndim > 1 and bool(plain.all()) and bool(buffer.min() < buffer.max())


def _role(name: str, tensor: torch.Tensor) -> str:
    words = name.rpartition(".")[2].lower().split("_")
    if any(word in _VARIANCES for word in words):
        return "variance"
    if any(word in _SHIFTS for word in words):
        return "shift"
    return "matrix" if tensor.ndim > 1 and "std" not in words and tensor[0].numel() > 1 else "gain"


class TorchNetwork(Network):
    def __init__(self, model: Any) -> None:
        """`model` is a module, which is copied, or a callable that returns a new one."""
        with self._apart():
            module = copy.deepcopy(model) if isinstance(model, nn.Module) else model()
        if not isinstance(module, nn.Module):
            raise UsageError(f"expected a torch.nn.Module; found {type(module).__name__}")
        self._module, self.version = module.cpu().eval(), f"torch {torch.__version__}"
        try:
            parameters = inspect.signature(module.forward).parameters.values()
        except ValueError:  # TorchScript.
            parameters = inspect.Signature().parameters.values()
        dtype = next(
            (
                str(p.dtype).removeprefix("torch.")
                for p in module.parameters()
                if p.is_floating_point()
            ),
            None,
        )
        self.ports = [
            Port(p.name, None, dtype) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD
        ]
        tables = (
            m.num_embeddings
            for m in module.modules()
            if isinstance(m, nn.Embedding | nn.EmbeddingBag)
        )
        self.vocabulary = max(tables, default=None)

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """Under a new seed, so that a model that draws numbers shows it. The caller's is kept."""
        fused = torch.backends.mha.get_fastpath_enabled()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(secrets.randbits(32))
            torch.backends.mha.set_fastpath_enabled(False)  # It would hide the layers.
            try:
                yield
            finally:
                torch.backends.mha.set_fastpath_enabled(fused)

    def _forward(self, inputs: Arrays) -> object:
        return self._call({name: _to_torch(values) for name, values in inputs.items()})

    def _call(self, inputs: Mapping[str, torch.Tensor]) -> object:
        """Inputs go by position for as long as they are in the order of the parameters."""
        tensors, passed = dict(inputs), []
        for position, name in enumerate(list(tensors)):
            if not name.isdigit() and [p.name for p in self.ports[position:][:1]] != [name]:
                break
            passed.append(tensors.pop(name))
        with self._apart(), torch.no_grad():
            return self._module(*passed, **tensors)

    @contextmanager
    def _hooked(
        self, after: Callable[..., Any], before: Callable[..., Any] | None = None
    ) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, module in self._module.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(
                        module.register_forward_hook(partial(after, name), with_kwargs=True)
                    )
                    if before:
                        hooks.enter_context(
                            module.register_forward_pre_hook(
                                partial(before, name), with_kwargs=True
                            )
                        )
            yield

    def capture(self, inputs: Arrays, sink: Callable[[Call], None]) -> None:
        self.slots(inputs)
        attributes = [vars(module) for module in self._module.modules()]
        tensors = {name: _to_torch(values) for name, values in inputs.items()}
        capture = Capture(sink, known=(attributes, tensors))

        def enter(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
            capture.enter(name, (args, kwargs))

        def leave(name: str, module: nn.Module, args: Any, kwargs: Any, output: object) -> None:
            capture.leave([args, kwargs, *(value for _, value in _leaves(output, name))])

        # In inference mode, ops such as linear and layer_norm arrive whole.
        with (
            self._hooked(leave, enter),
            torch.inference_mode(),
            around_functions(capture.run_function),
            Exports(capture.list_outside_work),
            capture,
        ):
            self._call(tensors)

    def _tensors(self) -> dict[str, torch.Tensor]:
        buffers = {
            k: t
            for k, t in self._module.named_buffers()
            if t.is_floating_point() and not _is_mask(t)
        }
        tensors = dict(self._module.named_parameters()) | buffers
        return {name: t for name, t in tensors.items() if t.is_floating_point() and t.numel()}

    def slots(self, inputs: Arrays) -> dict[str, Slot]:
        if any(nn.parameter.is_lazy(tensor) for tensor in self._module.state_dict().values()):
            self._forward(inputs)
        return {
            name: Slot(tuple(t.shape), str(t.dtype).removeprefix("torch."), _role(name, t))
            for name, t in self._tensors().items()
        }

    def load(self, weights: Arrays) -> None:
        tensors = dict(self._module.named_parameters()) | dict(self._module.named_buffers())
        for name, values in weights.items():
            tensors[name].data.copy_(_to_torch(values))

    def calibrate(self, inputs: Arrays, level: float) -> dict[str, int]:
        waiting, powers = self._tensors(), {}

        def scale(name: str, module: nn.Module, args: Any, kwargs: Any, output: object) -> object:
            key = f"{name}.weight".removeprefix(".")
            # An in-place layer has spoilt its input, and a slope is no scale.
            if (
                not isinstance(output, torch.Tensor)
                or key not in waiting
                or isinstance(module, nn.PReLU)
                or getattr(module, "inplace", False)
            ):
                return None
            weight, powers[key] = waiting.pop(key), 0
            for _ in range(MOST_STEPS):
                assert isinstance(output, torch.Tensor)
                if not (step := step_towards(level, to_numpy(output))):
                    break
                weight.data.mul_(2.0**step)
                powers[key] += step
                output = module.forward(*args, **kwargs)
            return output

        with self._hooked(scale):
            self._forward(inputs)
        return powers

    def run(self, inputs: Arrays, watch: Watch) -> dict[str, Array]:
        def show(name: str, module: nn.Module, args: Any, kwargs: Any, output: object) -> None:
            leaf = (
                next(module.children(), None) is None
                or next(module.parameters(recurse=False), None) is not None
            )
            for path, values in _arrays(output, name) if name and leaf else ():
                watch(path, values)

        with self._hooked(show):
            return dict(_arrays(self._forward(inputs), "output"))
