"""Calling functions that may be under `torch.compile`, without importing it if none is."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

_LIMITS = ("recompile_limit", "accumulated_recompile_limit")


def _dynamo() -> Any:
    return sys.modules.get("torch._dynamo")


def eagerly() -> Any:
    """A context for a reference, whose ops are watched one by one."""
    return torch.compiler.set_stance("force_eager") if _dynamo() else nullcontext()


def without_limit() -> Any:
    """A context for a kernel, which would otherwise run eagerly from its ninth shape on."""
    if not _dynamo():
        return nullcontext()
    return _dynamo().config.patch(**dict.fromkeys(_LIMITS, sys.maxsize), suppress_errors=False)


def _compiled_so_far() -> int:
    return int(_dynamo().utils.counters["stats"]["unique_graphs"]) if _dynamo() else 0


@contextmanager
def forgetting() -> Iterator[None]:
    """Around a search, whose shapes would leave a kernel beyond its limit in later tests."""
    before = _compiled_so_far()
    try:
        yield
    finally:
        if _compiled_so_far() > before:
            torch.compiler.reset()
