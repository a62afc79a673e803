"""The parameters and buffers of a kernel and of its reference, and which belongs with which."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType

import torch

from ulpfuzz.strategies.errors import UsageError, unknown

_DEEPEST = 3
"""Functions and containers between a kernel and a module that it uses."""
_LIBRARIES = ("torch", "numpy", "triton", "ulpfuzz")


@dataclass(frozen=True, eq=False)
class Held:
    """A parameter or a buffer of a module, or a tensor that requires a gradient."""

    tensor: torch.Tensor
    root: object
    """The outermost module that has it, or else the tensor itself."""
    variable: str
    """The name under which a function refers to that. It has none if the user passed it to us."""
    path: str = ""
    owner: torch.nn.Module | None = None
    """Of a buffer, which that module may replace."""

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.variable, self.path)))

    @property
    def attribute(self) -> str:
        return self.path.rpartition(".")[2]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (own for own in code.co_consts if isinstance(own, CodeType)):
        yield from _names_in(inner)


def _variables(function: object) -> dict[str, object]:
    """What a function of the user's refers to beyond its arguments."""
    if not inspect.isfunction(function):
        return {}
    found = {"": function.__wrapped__} if hasattr(function, "__wrapped__") else {}
    if str(function.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES:
        return found
    code, outer = function.__code__, function.__globals__
    found |= {name: outer[name] for name in _names_in(code) if name in outer}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            found[name] = cell.cell_contents
    defaults = function.__defaults__ or ()
    return found | dict(
        zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False)
    )


def _roots(found: object, variable: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    inner: Mapping[str, object] = {}
    if isinstance(found, torch.nn.Module):
        yield variable, found
        inner = _variables(inspect.getattr_static(found, "forward"))
    elif isinstance(found, torch.Tensor):
        yield from [(variable, found)] if found.requires_grad and found.is_leaf else []
    elif isinstance(found, partial):
        for part in (found.func, *found.args, *found.keywords.values()):
            yield from _roots(part, variable, depth)
    elif inspect.ismethod(found):
        yield from _roots(found.__self__, variable, depth)
    elif isinstance(found, list | tuple | dict) and len(found) <= 64:
        pairs = found.items() if isinstance(found, dict) else enumerate(found)
        inner = {f"{variable}[{key!r}]": own for key, own in pairs}
    else:
        inner = _variables(found)
    for name, own in inner.items() if depth < _DEEPEST else ():
        yield from _roots(own, name or variable, depth + 1)


def held_by(function: object, arguments: Sequence[object]) -> list[Held]:
    """Through any wrapper or closure, and in any module among the `arguments`."""
    found: dict[int, Held] = {}
    modules = [("", own) for own in arguments if isinstance(own, torch.nn.Module)]
    for variable, root in (*_roots(function), *modules):
        if not isinstance(root, torch.nn.Module):
            assert isinstance(root, torch.Tensor)
            found.setdefault(id(root), Held(root, root, variable))
            continue
        for path, tensor in root.named_parameters():
            found.setdefault(id(tensor), Held(tensor, root, variable, path))
        for prefix, module in root.named_modules():
            for path, buffer in module.named_buffers(prefix, recurse=False):
                found.setdefault(id(buffer), Held(buffer, root, variable, path, module))
    given = set(map(id, arguments))
    return [
        own for key, own in found.items() if key not in given and own.tensor.layout == torch.strided
    ]


def _renamed(path: str, names: Mapping[str, str | None]) -> str | None:
    """A key of `names` is a whole path, or some steps of one."""
    for old, new in names.items():
        if f".{old}." in f".{path}.":
            return new and f".{path}.".replace(f".{old}.", f".{new}.", 1).strip(".")
    return path


def _shared_steps(first: str, second: str) -> int:
    """How many steps two paths have in common, if both end alike. A wrapper adds steps."""
    ours, theirs = first.split("."), second.split(".")
    if ours[-1] != theirs[-1]:
        return 0
    return 2 * len(set(ours) & set(theirs)) + (ours == theirs)


def _equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    """In the narrower of their dtypes."""
    if a.shape != b.shape or a.is_floating_point() != b.is_floating_point():
        return False
    narrow, wide = sorted((a.detach(), b.detach()), key=torch.Tensor.element_size)
    return narrow.equal(wide.to(narrow.device, narrow.dtype))


@dataclass(frozen=True)
class Pairing:
    pairs: list[tuple[Held, Held]]
    """The kernel's, and the reference's."""
    alone: tuple[list[Held], list[Held]]
    excluded: Collection[Held]
    """Those that the user has asked not to compare."""


def paired(kernel: list[Held], reference: list[Held], names: Mapping[str, str | None]) -> Pairing:
    """A tensor belongs with itself, or else with an equal one that has the most similar path."""
    paths = [own.path for own in (*kernel, *reference)]
    for key in (key for key in names if not any(f".{key}." in f".{path}." for path in paths)):
        raise UsageError(f"names: {unknown('parameter or buffer', key, paths)}")
    excluded = [own for own in (*kernel, *reference) if _renamed(own.path, names) is None]
    ours, theirs = ([own for own in side if own not in excluded] for side in (kernel, reference))
    scores = {}
    for mine in ours:
        path = _renamed(mine.path, names) or ""
        for other in theirs:
            steps = max(_shared_steps(own, other.path) for own in (path, mine.path))
            if mine.tensor is other.tensor:
                scores[mine, other] = 1 << 20
            elif steps and _equal(mine.tensor, other.tensor):
                scores[mine, other] = steps
    partners: dict[Held, Held] = {}
    for mine, other in sorted(scores, key=lambda pair: -scores[pair]):
        if other not in partners and mine in ours:
            partners[other] = mine
            ours.remove(mine)
    pairs = [(partners[other], other) for other in theirs if other in partners]
    return Pairing(pairs, (ours, [own for own in theirs if own not in partners]), excluded)


def without_namesake(held: Held, side: str, other: str) -> str:
    kind = "buffer" if held.owner else "parameter"
    return (
        f"the {side}'s {kind} {held.name} cannot be checked, since the {other} has none of that"
        f" name with equal values. Load the same values into both, pair it by Kernel(...,"
        f" names={{kernel's: reference's}}), or leave it out by names={{{held.path!r}: None}}"
    )
