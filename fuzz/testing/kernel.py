"""`assert_matches` and `Kernel`."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from ulpfuzz.backends.own.calling import signature_of
from ulpfuzz.backends.own.serving import Served
from ulpfuzz.backends.own.subject import Subject
from ulpfuzz.strategies.errors import UsageError

from . import plugin
from .coverage import Fuzzed
from .matching import match
from .searching import search

Function = Callable[..., Any]


def _callers_names() -> dict[str, object]:
    """The variables of the test that called us, by which a pasted test can name the kernel."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else {}


def _matches(subject: Subject, grad_outputs: Sequence[Any] | None, owner: object) -> None:
    __tracebackhide__ = True  # pytest then shows the user's own line.
    served, names = Served(subject), _callers_names()
    with served.keeping_random_states():
        match(served, grad_outputs)
        if seconds := plugin.seconds():
            search(served, seconds, None, None, names, owner)


def assert_matches(
    kernel: Function,
    reference: Function,
    /,
    *args: Any,
    grad_outputs: Sequence[Any] | None = None,
    **kwargs: Any,
) -> None:
    """Check a kernel's outputs and gradients against a plain PyTorch reference.

    Raises `Mismatch` if one is beyond what rounding explains or an input has changed, and
    `UsageError` if nothing could be judged. `grad_outputs` replaces the seeded upstream gradients.
    `traits` is as for `Kernel`, unless the reference has a parameter of that name.
    """
    __tracebackhide__ = True
    signature = signature_of(reference)
    own = signature is not None and "traits" in signature.parameters
    traits = None if own else kwargs.pop("traits", None)
    subject = Subject(kernel, reference, args, kwargs, like_eager=True, traits=traits)
    _matches(subject, grad_outputs, None)


class Kernel:
    """A kernel, its reference, and the inputs that it takes. See docs/reference/kernels.md."""

    def __init__(
        self,
        kernel: Function,
        reference: Function,
        example: Sequence[Any],
        *,
        params: Mapping[str, Iterable[Any]] | None = None,
        shapes: Sequence[str] | None = None,
        dims: Mapping[str, Iterable[int]] | None = None,
        where: Callable[..., object] | None = None,
        dtypes: Sequence[Any] | None = None,
        layouts: Sequence[str] | None = None,
        mutates: Sequence[str] | None = None,
        traits: Sequence[str] | None = None,
        names: Mapping[str, str | None] | None = None,
        refuses: Sequence[str] | None = None,
        undecided: float | None = None,
        like_eager: bool | None = None,
    ) -> None:
        example = (example,) if isinstance(example, torch.Tensor) else example
        if not isinstance(example, tuple | list):
            raise UsageError(
                f"example: found {type(example).__name__}; expected a tuple of arguments"
            )
        subject = Subject(
            kernel,
            reference,
            example,
            {},
            params=params,
            shapes=shapes,
            dims=dims,
            where=where,
            dtypes=dtypes,
            layouts=layouts,
            mutates=mutates,
            traits=traits,
            names=names,
            refuses=refuses,
            undecided=undecided,
            like_eager=like_eager,
        )
        self._served = Served(subject)

    def assert_matches(
        self, /, *args: Any, grad_outputs: Sequence[Any] | None = None, **kwargs: Any
    ) -> None:
        """As the function of this name, with the kernel's options that bear on a single call."""
        __tracebackhide__ = True
        _matches(self._served.subject.called_with(args, kwargs), grad_outputs, self)

    def fuzz(
        self, seconds: float | None = None, seed: int | None = None, *, cases: int | None = None
    ) -> Fuzzed:
        """Search around the example for `seconds` (20 by default), or for that many `cases`.

        Raises `Mismatch`, shrunk within the constraints, and `UsageError` if nothing was compared.
        """
        __tracebackhide__ = True
        with self._served.keeping_random_states():
            return search(self._served, seconds, cases, seed, _callers_names(), self)
