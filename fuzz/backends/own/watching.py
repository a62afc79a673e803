"""Watching a reference run: which inputs it writes to, and whether any judge could follow it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ulpfuzz.strategies.errors import UsageError

from .aten import Call, Mode, is_whole, tensors_in
from .memory import storage_of

_EXITS = ("numpy", "__array__", "__dlpack__", "data_ptr", "tolist")
"""The methods by which values leave a tensor without any op being dispatched."""
_PRODUCTS = re.compile(r"(add|badd)?b?mm|_addmm_activation|convolution|_cudnn_rnn")
_RANDOM = (
    "the reference draws random numbers in {}, so it has no one right result. Draw them outside,"
    " and pass them to both functions: for dropout, pass mask = torch.rand_like(x) > p and compute"
    " x * mask / (1 - p). A module's dropout is switched off by .eval()"
)


class _Exits(TorchFunctionMode):
    def __init__(self, leaving: Callable[[str, torch.Tensor], None]) -> None:
        self._leaving = leaving

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (name := getattr(func, "__name__", "")) in _EXITS:
            self._leaving(name, args[0])
        return func(*args, **(kwargs or {}))


def _draws(call: Call) -> bool:
    """The fused ops that can drop out are tagged as random even when they do not."""
    arguments = call.arguments
    idle = any(arguments.get(name) == 0 for name in ("dropout_p", "dropout", "train", "training"))
    tagged = torch.Tag.nondeterministic_seeded in call.function.tags
    return tagged and not (idle or call.composite)


def _may_use_tf32(call: Call) -> bool:
    """By PyTorch's settings, which by default let cuDNN use it, and not cuBLAS."""
    if not (_PRODUCTS.fullmatch(call.name) and call.operands[0].is_cuda):
        return False
    cudnn: Any = torch.backends.cudnn
    by_cudnn = {"convolution": cudnn.conv, "_cudnn_rnn": cudnn.rnn} if cudnn.enabled else {}
    return bool(by_cudnn.get(call.name, torch.backends.cuda.matmul).fp32_precision == "tf32")


class Watching(Mode):  # type: ignore[no-untyped-call]
    def __init__(self) -> None:
        super().__init__()
        self._own: dict[object, str] = {}
        """The memory that the reference may write to. That of an input has its name."""
        self.written: set[str] = set()
        """The inputs that it has changed."""
        self.tf32_products: set[torch.dtype] = set()
        """The dtypes of the products that may use TF32 when they are given float32."""
        self.failure: Exception | None = None
        """Kept, since PyTorch or the reference may catch it on its way out."""

    @contextmanager
    def watching(self, tensors: Mapping[str, torch.Tensor]) -> Iterator[None]:
        """`tensors` are the inputs, contiguous and each in memory of its own."""
        self._own |= {storage_of(tensor): name for name, tensor in tensors.items()}
        with _Exits(self._leaving), self:
            yield

    def _fail(self, error: Exception) -> None:
        self.failure = error
        raise error

    def _leaving(self, method: str, tensor: torch.Tensor) -> None:
        if not is_whole(tensor) and storage_of(tensor) in self._own:
            problem = f"the reference computes outside PyTorch, through {method}()"
            self._fail(UsageError(f"{problem}, where ulpfuzz cannot follow its rounding"))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        call = Call.of(func, args, kwargs or {})
        if _draws(call):
            self._fail(UsageError(_RANDOM.format(call.function)))
        for key in map(storage_of, () if call.views else call.changed):
            if key not in self._own:
                problem = f"the reference changes a tensor that is not its argument, in {func}"
                self._fail(UsageError(f"{problem}. Pass it as one, so that it can be compared"))
            self.written |= {self._own[key]} - {""}
        if _may_use_tf32(call):
            self.tf32_products.add(call.operands[0].dtype)
        result = self._ran(call)
        given = () if call.name == "lift_fresh" else set(map(storage_of, call.operands))
        for key in map(storage_of, tensors_in(result)):
            if key not in given:
                self._own.setdefault(key, "")
        return result

    def _ran(self, call: Call) -> Any:
        return call.run()
