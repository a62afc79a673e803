"""The table of ops by backend, dtype and storage."""

from collections.abc import Sequence

from ulpfuzz.backends import BUILT_IN

from .markdown import table
from .summary import Record

LEGEND = (
    "A cell lists the dtypes that the backend ran: f32, f64, bf16, f16, i32, i64. After a semicolon"
    " come the storages for which it ran a sparse kernel; others take the dense fallback."
    " (c) marks an op that ulpfuzz composes from several of the framework's."
)


def _short(dtype: str) -> str:
    return dtype.replace("float", "f").replace("int", "i")


def _cell(found: Record | None) -> str:
    if found is None:
        return "-"
    sparse = f"; {' '.join(found['sparse'])}" * bool(found["sparse"])
    return " ".join(map(_short, found["dtypes"])) + sparse + " (c)" * bool(found["composed"])


def rows(measured: Record, ops: Sequence[str]) -> list[list[str]]:
    return [
        [op, *(_cell(measured["ops"][op].get(name)) for name in measured["backends"])] for op in ops
    ]


def frameworks(measured: Record, op: str) -> set[str]:
    """Those that have a kernel of their own for the op."""
    own = (name for name, found in measured["ops"][op].items() if not found["composed"])
    return {BUILT_IN[name].wording.framework for name in own}


def document(measured: Record) -> str:
    ops = list(measured["ops"])
    alone = [f"`{op}`" for op in ops if len(frameworks(measured, op)) < 2]
    versions = "; ".join(dict.fromkeys(measured["backends"].values()))
    parts = [
        "# Ops",
        "`make docs` generates this page. `ulpfuzz ops` prints the same table, `--json` adds each"
        " op's inputs, parameters and defaults, and `--measure` measures it on your machine.",
        f"{len(ops)} ops, measured on up to 40 small drawn cases each, with {versions}.",
        f"{len(ops) - len(alone)} run on the own kernels of two frameworks or more."
        f" The exceptions have a kernel in PyTorch alone: {', '.join(alone)}.",
        LEGEND,
        table(["op", *measured["backends"]], rows(measured, ops)),
    ]
    return "\n\n".join(parts) + "\n"
