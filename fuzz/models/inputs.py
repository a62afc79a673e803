"""A model's inputs, as `--input` describes them."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ulpfuzz.backends.network import Network, Port
from ulpfuzz.strategies.dtypes import DTYPES, Array, Shape
from ulpfuzz.strategies.errors import UsageError, unknown
from ulpfuzz.strategies.values import Recipe

_FORM = "[NAME=]2x3x224x224[:DTYPE[:LIMIT]], or [NAME=]file.npy"
_KINDS = (*DTYPES, "uint8")
_LARGEST = 1 << 28
_USUAL_LIMIT = 1000
_UNKNOWN_LIMIT = 2


def stable(name: str, shape: Shape, distribution: str = "normal") -> Array:
    """Values that depend on the name alone, in every version and on every machine."""
    seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
    return Recipe(distribution, seed).expand(math.prod(shape), DTYPES["float32"]).reshape(shape)


@dataclass(frozen=True)
class Input:
    name: str
    """Of the model's parameter. A number is a position."""
    shape: Shape = ()
    dtype: str = ""
    limit: int | None = None
    """Integers are below this. With 0, they are all ones, as a mask is."""
    file: str = ""

    def __str__(self) -> str:
        limit = f":{self.limit}" * (self.limit is not None)
        return f"{self.name}={'x'.join(map(str, self.shape)) or 'scalar'}:{self.dtype}{limit}"

    def values(self, key: str, level: float = 1) -> Array:
        if self.file:
            try:
                return np.asarray(np.load(self.file, allow_pickle=False))
            except (OSError, ValueError, EOFError) as error:
                raise UsageError(f"--input: {self.file}: cannot be read: {error}") from None
        if self.limit is None:
            return np.asarray(stable(key, self.shape) * level).astype(DTYPES[self.dtype].numpy)
        drawn = np.minimum(stable(key, self.shape, "uniform") * self.limit, self.limit - 1)
        return np.asarray(drawn if self.limit else np.ones(self.shape)).astype(self.dtype)


def parse(text: str) -> Input:
    name, _, rest = (part.strip() for part in text.rpartition("="))
    if rest.lower().endswith(".npy"):
        return Input(name, file=str(Path(rest).expanduser()))
    found = re.fullmatch(
        r"(scalar|\d+(?:\s*[x\u00d7,]\s*\d+)*)(?:\s*[:, ]\s*([a-z][\w.]*)(?:\s*:\s*(\d+))?)?",
        rest.lower(),
    )
    if not found:
        raise UsageError(f"--input: found {text!r}; expected {_FORM}")
    shape, dtype = (
        tuple(map(int, re.findall(r"\d+", found[1]))),
        (found[2] or "").removeprefix("torch."),
    )
    if dtype and dtype not in _KINDS:
        raise UsageError(f"--input: {unknown('dtype', dtype, _KINDS)}")
    if not 0 < math.prod(shape) <= _LARGEST:
        raise UsageError(f"--input: found {text!r}; expected 1 to {_LARGEST} elements")
    return Input(name, shape, dtype, int(found[3]) if found[3] else None)


def _completed(given: Input, port: Port, vocabulary: int | None) -> Input:
    dtype, name = given.dtype or port.dtype or "float32", port.name.lower()
    if given.file or (dtype in DTYPES and DTYPES[dtype].floating):
        return Input(port.name, given.shape, dtype, None, given.file)
    if dtype not in _KINDS:
        raise UsageError(f"--input: {port.name} is {dtype}, which ulpfuzz cannot make up")
    usual = {"uint8": 256, "bool": 2}.get(dtype, min(vocabulary or _UNKNOWN_LIMIT, _USUAL_LIMIT))
    usual = 0 if "mask" in name else 1 if "type" in name or "segment" in name else usual
    return Input(port.name, given.shape, dtype, usual if given.limit is None else given.limit)


def bind(given: Sequence[Input], network: Network) -> list[Input]:
    """Give each input its name and dtype. A declared input that is left out is made up."""
    ports, declared = (
        {port.name: port for port in network.ports},
        any(p.shape is not None for p in network.ports),
    )
    free = (name for name in ports if name not in {one.name for one in given})
    bound = {one.name or next(free, str(position)): one for position, one in enumerate(given)}
    for name in bound.keys() - ports.keys() if declared else ():
        found = "one more" if name.isdigit() else repr(name)
        raise UsageError(f"--input: found {found}; the model's inputs are {', '.join(ports)}")
    for port in network.ports if declared else ():
        if port.name not in bound:
            # An attention mask, say, has the shape of the tokens.
            like = [one.shape for one in given if len(one.shape) == len(port.shape or ())]
            sizes = zip(port.shape or (), like[0] if like else port.shape or (), strict=True)
            shape = tuple(own or other or 0 for own, other in sizes)
            if 0 in shape:
                raise UsageError(f"--input: needed for {port.name}, whose shape is not fixed")
            bound[port.name] = Input(port.name, shape)
    if not bound:
        raise UsageError(f"--input: missing; expected {_FORM}")
    return [
        _completed(one, ports.get(name, Port(name)), network.vocabulary)
        for name, one in bound.items()
    ]


def arrays(inputs: Sequence[Input], level: float = 1, key: str = "input") -> dict[str, Array]:
    """Keyed by position, so that a parameter may be renamed."""
    return {one.name: one.values(f"{key} {n}", level) for n, one in enumerate(inputs)}
