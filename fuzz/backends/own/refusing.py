"""Whether a kernel that raised has declined its arguments, or has failed on them."""

import dis
import inspect
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ulpfuzz.strategies.errors import described

from .options import matches

_FRAMEWORKS = ("torch", "numpy", "triton")
_INSTALLED = ("site-packages", "dist-packages")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _package_of(kernel: object) -> str:
    while isinstance(kernel, partial) or hasattr(kernel, "_orig_mod"):
        kernel = kernel.func if isinstance(kernel, partial) else kernel._orig_mod
    owner = kernel.__self__ if inspect.ismethod(kernel) else kernel
    return str(getattr(owner, "__module__", "")).partition(".")[0]


def _is_deliberate(error: BaseException, kernel: object) -> bool:
    """Whether a `raise` or an `assert` made it, in the user's code or in the kernel's package."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or last.tb_frame.f_code.co_code[last.tb_lasti] != dis.opmap["RAISE_VARARGS"]:
        return False
    package = str(last.tb_frame.f_globals.get("__name__")).partition(".")[0]
    path = Path(traceback.extract_tb(last)[-1].filename)
    foreign = {*path.parts} & {*_INSTALLED} or path.is_relative_to(sysconfig.get_path("stdlib"))
    return package not in _FRAMEWORKS and (not foreign or package == _package_of(kernel))


def is_refusal(error: Exception, kernel: object, patterns: Sequence[str]) -> bool:
    if isinstance(error, NotImplementedError):
        return True
    if isinstance(error, ValueError | AssertionError) and _is_deliberate(error, kernel):
        return True
    return any(matches(pattern, described(own)) for own in _chain(error) for pattern in patterns)
