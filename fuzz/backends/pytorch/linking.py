"""Building all of inductor's kernels for a pack as one library. A pack's program embeds this file.

The C++ compiler takes about half a second to start on a file, however short that is.
"""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import CppPythonBindingsCodeCache

_HEAD = re.compile(r'\s*(#include [^\n]*\n)extern "C" +void +kernel(?=\()')
"""Of an ordinary kernel. Any other is built by itself."""


class _Library:
    def __init__(self) -> None:
        self._texts: list[str] = []
        self._calls: list[str] = []
        self.built: Any = None

    def add(self, head: re.Match[str], types: list[str]) -> Callable[..., None]:
        number = len(self._calls)
        self._texts.append(f"{head[1]}static void kernel_{number}{head.string[head.end() :]}")
        arguments = ", ".join(f"({type})words[{n}]" for n, type in enumerate(types))
        self._calls.append(f"case {number}: return kernel_{number}({arguments});")

        def kernel(*given: Any) -> None:
            self.built = self.built or self._build()
            words = (own.data_ptr() if hasattr(own, "data_ptr") else own for own in given)
            held = (ctypes.c_int64 * len(given))(*words)
            self.built(number, ctypes.addressof(held))

        return kernel

    def _build(self) -> Any:
        entry = [
            'extern "C" void kernel(int64_t number, uintptr_t address) {',
            "const int64_t* words = (const int64_t*)address;",
            "switch (number) {",
            *self._calls,
            "}}",
        ]
        source = "\n".join([*self._texts, *entry])
        return CppPythonBindingsCodeCache.load_pybinding(["int64_t", "uintptr_t"], source)


@contextmanager
def one_library() -> Iterator[None]:
    """Within this, kernels are collected until the first of them is called."""
    alone, library = AsyncCompile.cpp_pybinding, _Library()

    def collected(compiler: AsyncCompile, types: list[str], source: str) -> Any:
        nonlocal library
        head = _HEAD.match(source)
        if not head or not all(own.endswith(("*", "int64_t")) for own in types):
            return alone(compiler, types, source)
        library = _Library() if library.built else library
        return library.add(head, types)

    with mock.patch.object(AsyncCompile, "cpp_pybinding", collected):
        yield
