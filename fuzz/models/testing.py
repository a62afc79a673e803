"""A snapshot test as one call."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ulpfuzz.strategies.errors import UsageError, shown
from ulpfuzz.workers.keeper import MEMORY_GIB

from . import snapshotfile
from .inputs import parse
from .loading import builder, in_worker
from .snapshot import REAL_PARTS_ONLY, record, verify

T = TypeVar("T")
RECORD = "ULPFUZZ_RECORD"
_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


def _asked_to_record() -> bool:
    found = os.environ.get(RECORD, "")
    answer = found.strip().lower()
    if answer and answer not in _YES + _NO:
        accepted = f"{', '.join(_YES)} to record, or {', '.join(_NO)} to verify"
        raise UsageError(f"{RECORD}: found {shown(found)}; expected {accepted}")
    return answer in _YES


def _apply(work: Callable[..., T], model: object, argument: object) -> T:
    if isinstance(model, str | os.PathLike):
        return in_worker(work, os.fspath(model), argument, memory_gib=MEMORY_GIB)
    if callable(model) and not hasattr(model, "state_dict") and (shared := model()) is model():
        model = shared  # It is the caller's own, so it must be copied.
    return work(builder(model), argument)


def assert_snapshot(
    model: object, snapshot: str | os.PathLike[str], *, inputs: Sequence[str] = ()
) -> None:
    """Raise `AssertionError`, naming the first layer that moved, unless the model is as recorded.

    `model` is a torch module, a callable that returns one, or a MODEL of the command line. It is
    not changed. With ULPFUZZ_RECORD=1 in the environment, this first records the snapshot, on
    `inputs` such as "2x3x224x224". Raises `UsageError` for a snapshot that is missing or refused.
    """
    __tracebackhide__ = True
    path, given = (
        Path(snapshot),
        [parse(t) for t in ([inputs] if isinstance(inputs, str) else inputs)],
    )
    if _asked_to_record():
        snapshotfile.save(_apply(record, model, given), path)
    if not path.exists():
        raise UsageError(f"{path}: no such snapshot; run once with {RECORD}=1 to record it")
    recorded = snapshotfile.load(path)
    if any(one.shape != old.shape for one, old in zip(given, recorded.inputs, strict=False)):
        raise UsageError(
            f"{path}: recorded on {', '.join(map(str, recorded.inputs))}; run once with {RECORD}=1"
        )
    result = _apply(verify, model, recorded)
    if REAL_PARTS_ONLY in result.notes:
        warnings.warn(f"{path}: {REAL_PARTS_ONLY}", stacklevel=2)
    if result.changes:
        raise AssertionError(
            "\n".join([f"the model no longer matches {path}", *result.changes, *result.notes])
        )
