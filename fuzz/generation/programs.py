"""The source of programs that write to their inputs, for backends that compile or record them.

A compiler must keep each read on its side of each write, through views, indices and constants.
Every value here has one shape and one dtype, so any expression fits wherever another does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

from ulpfuzz.strategies.case import Case, snippet_case
from ulpfuzz.strategies.choices import Choices
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.edits import with_gradients
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.graph import Interface
from ulpfuzz.strategies.layouts import draw_layout
from ulpfuzz.strategies.snippet import AGAIN, AGAINS, TRANSFORM, TRANSFORMS, Snippet
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.strategies.values import Recipe
from ulpfuzz.workers.pytorch import NoOpInfo, PyTorchWorkers

from .batch import Batch
from .functions import Functions
from .stream import Cell, Stream

_INPUTS = ("x", "y", "z")
_SIDES = (2, 3, 4, 4, 5, 8, 9, 17, 18)
_TRIES = 8
_NUMBERS = ("0", "1", "1", "2", "3", "0.5", "-1")
_ROWS = "torch.arange({0}.shape[0], device={0}.device)"
_VIEWS = ("{0}", "{0}", "{0}", "{0}.t()", "{0}[:1].expand_as({0})", "{0}[0:]", "{0}.view_as({0})")
_MOVES = (
    *("{0}.flip(0)", "{0}.flip(0)", "{0}.flip(1)", "{0}.roll(1, 0)", "{0}.clone()", "{0}.tril()"),
    *(f"{{0}}[{_ROWS}.flip(0)]", "{0}[:, :1].repeat(1, {0}.shape[1])", "{0}.t().contiguous()"),
    "torch.cat([{0}[1:], {0}[:1]])",
    "torch.nn.functional.pad({0}, (0, 0, 9, 9), value=1.0)[8:-10]",
    "torch.nn.functional.pad({0}[:, :1], (0, {0}.shape[1] - 1), value=1.0)",
    "{0}.clone().view({bits}).flip(0).view({0}.dtype)",
)
_CONSTANTS = ("torch.ones_like({0})", "torch.zeros_like({0})", "torch.full_like({0}, 2)")
_UNARY = (
    *(
        "{0}.sin()",
        "{0}.tanh()",
        "{0}.relu()",
        "{0}.abs()",
        "{0}.sigmoid()",
        "(-{0})",
        "{0}.floor()",
    ),
    *("torch.nn.functional.gelu({0})", "torch.nn.functional.silu({0})", "{0}.cumsum(1)"),
    *("{0}.softmax(-1)", "{0}.sum(0, keepdim=True).expand_as({0})", "({0} - {0}.mean())"),
    *("({0} - {0}.amax(1, keepdim=True))", "({0}.prod() + {0})", "({0}.sum() + {0})"),
)
_WITH_NUMBER = (
    *("({0} * {1})", "({0} + {1})", "({1} - {0})", "({0} * {1})", "{0}.clamp(max={1})"),
    *("{0}.clamp(min=-{1})", "{0}.masked_fill({0} > 0, {1})", "{0}.add({0}, alpha={1})"),
    *("torch.nn.functional.leaky_relu({0}, {1})", "torch.nn.functional.hardtanh({0}, -4, {1})"),
)
_BINARY = (
    *("({0} + {1})", "({0} - {1})", "({0} * {1})", "({0} + {1})", "({0} @ {1})"),
    *("torch.maximum({0}, {1})", "torch.where({0} > {1}, {0}, {1} * 2)"),
)
_PLACES = ("0:", "0:, :", ":", ":, 0:", "1:", ":-1", ":, 1:", "::2", "0")
_WRITES = (
    *("{0}[{place}] = {1}[{place}]",) * 4,
    *(f"{{0}}[{_ROWS}] = {{1}}", f"{{0}}[{_ROWS}] = {{1}}", f"{{0}}[{_ROWS}.flip(0)] = {{1}}"),
    *("{0} += {1}", "{0} += {1}", "{0} *= {1}", "{0}.copy_({1})", "{0}[{place}] += {1}[{place}]"),
    *("{0}.mul_({number})", "{0}.add_({number})", "{0}[{place}] = {number}"),
    *(f"{{0}}.index_add_(0, {_ROWS}, {{1}})", "{0}.masked_fill_({1} > 0, {number})"),
)
_BITS = {2: "torch.int16", 4: "torch.int32", 8: "torch.int64"}


class _Value(NamedTuple):
    text: str
    memory: str = ""
    """The input that it is a view of."""


class _Program:
    def __init__(self, rng: Random, dtype: str, inputs: Sequence[str], variable: bool) -> None:
        """If its numbers are `variable`, they are parameters of the case."""
        self._rng, self._variable, self._inputs = rng, variable, inputs
        self._bits = _BITS[DTYPES[dtype].numpy.itemsize]
        self._values = [_Value(name, name) for name in inputs]
        self._touched: list[str] = []
        """The inputs that the last write has read or written."""
        self.lines: list[str] = []
        self.params: dict[str, Any] = {}

    def _number(self) -> str:
        if not self._variable:
            return self._rng.choice(_NUMBERS)
        name = self._rng.choice(("scale", "scale", "bound"))
        self.params.setdefault(name, self._rng.choice((0.25, 0.5, 1.0)))
        return name

    def value(self, depth: int, like: str = "") -> _Value:
        """It reads the input `like` more often than the others."""
        rng = self._rng
        own = _Value(like, like) if like and rng.random() < 0.4 else rng.choice(self._values)
        if depth <= 0:
            return own
        weights = {"view": 3, "move": 4, "constant": 1, "unary": 3, "binary": 3, "number": 3}
        weights["number"] *= 4 if self._variable else 1
        (sort,) = rng.choices(list(weights), list(weights.values()))
        if sort == "view":
            return own._replace(text=rng.choice(_VIEWS).format(own.text))
        first = self.value(depth - 1, like).text
        if sort == "binary":
            return _Value(self._written(_BINARY, first, self.value(depth - 1, like).text))
        if sort == "number":
            return _Value(self._written(_WITH_NUMBER, first, self._number()))
        return _Value(
            self._written({"move": _MOVES, "constant": _CONSTANTS}.get(sort, _UNARY), first)
        )

    def _written(self, templates: Sequence[str], first: str, *others: str) -> str:
        template = self._rng.choice(templates)
        if template.count("{0}") > 1 and not first.isidentifier():
            first = self.name(_Value(first))
        return template.format(first, *others, bits=self._bits)

    def name(self, value: _Value) -> str:
        self.lines.append(f"{(name := f'value_{len(self._values)}')} = {value.text}")
        self._values.append(value._replace(text=name))
        return name

    def write(self) -> None:
        """A compiler can only misplace a write that depends on another, so most of them do."""
        rng = self._rng
        target = rng.choice(self._touched if self._touched and rng.random() < 0.8 else self._inputs)
        other = rng.choice([name for name in self._inputs if name != target] or [target])
        sort = rng.choice(("copy", "move", "any"))
        if sort == "copy":
            source = _Value(other, other)
        elif sort == "move":
            source = _Value(self._written(_MOVES, rng.choice((target, target, other))))
        else:
            source = self.value(rng.choice((0, 1, 1, 2)), target)
        self._touched = [target, source.memory or target]
        # What a write reads from its own target while it runs is undefined.
        text = f"{source.text}.clone()" if source.memory == target else source.text
        template = rng.choice(_WRITES)
        number = self._number() if "{number}" in template else ""
        self.lines.append(template.format(target, text, place=rng.choice(_PLACES), number=number))


class Programs:
    def __init__(
        self,
        stream: Stream,
        dtypes: Sequence[str],
        pytorch: Callable[[], PyTorchWorkers],
        functions: Functions,
    ) -> None:
        """`functions` gives the calls that some programs are built around."""
        self._stream, self._pytorch, self._functions = stream, pytorch, functions
        self.cells: Sequence[Cell] = [(CHAIN, dtype) for dtype in dtypes]
        self._has_opinfo = bool(functions.cells)

    def batches(self, number: int) -> Iterator[Batch]:
        rng = self._stream.random("programs", number)
        for _ in range(_TRIES):
            with suppress(CaseError):
                around = self._has_opinfo and rng.random() < 0.1
                if case := self._around_a_function(rng) if around else self._drawn(rng):
                    yield Batch([case])
                    return

    def _drawn(self, rng: Random) -> Case:
        (dtype,) = rng.choices(*zip(*((d, DTYPES[d].weight) for _, d in self.cells), strict=True))
        weights = {"writes": 12, AGAIN: 3, TRANSFORM: 2, "reads": 3}
        (sort,) = rng.choices(list(weights), list(weights.values()))
        values = {AGAIN: AGAINS, TRANSFORM: TRANSFORMS}.get(sort)
        forms = {sort: rng.choice(values)} if values else {}
        names = _INPUTS[: rng.choice((1, 2, 2, 2, 3))]
        program = _Program(rng, dtype, names, forms.get(AGAIN) == "scalars")
        for _ in range(rng.randint(2, 6) if sort == "writes" else rng.randint(0, 2)):
            if sort == "writes" and rng.random() < 0.8:
                program.write()
            else:
                program.name(program.value(rng.randint(1, 2)))
        results = [
            program.value(rng.randint(1, 2) + (sort != "writes")) for _ in range(rng.randint(1, 2))
        ]
        lines = *program.lines, f"return {', '.join(result.text for result in results)}"
        read = Snippet(lines).free_names
        side = rng.choice(_SIDES[:4] if forms.get(TRANSFORM) == "jacfwd" else _SIDES)
        shape = (3, side, side) if forms.get(TRANSFORM) == "vmap" else (side, side)
        inputs = {name: _tensor(dtype, shape, rng) for name in names if name in read}
        params = {k: v for k, v in program.params.items() if k in read} | forms
        case = self._case(Snippet(lines), inputs, params, tuple(inputs), ())
        return with_gradients(case) if sort in (AGAIN, "reads") and rng.random() < 0.6 else case

    def _case(
        self,
        snippet: Snippet,
        inputs: dict[str, Tensor],
        params: dict[str, Any],
        gradients: tuple[str, ...],
        structured: tuple[str, ...],
    ) -> Case:
        interface = Interface({}, {}, gradients, structured, like_eager=False, snippet=snippet)
        return snippet_case(snippet.name, interface, inputs, params, self._pytorch().trace)

    def _around_a_function(self, rng: Random) -> Case | None:
        """Any function as one step, between a step before it and a write to its input after it."""
        name, _ = rng.choice(self._functions.cells)
        try:
            samples = self._functions.samples(name, rng, rng.choice(self.cells)[1])
        except NoOpInfo:
            self._has_opinfo = False
            return None
        case = self._functions.case(name, samples[0], rng) if samples else None
        if case is None or not case.operands or (snippet := case.snippet) is None or snippet.random:
            return None
        first = next(iter(case.operands))
        before = rng.choice(("{0}.flip(-1)", "{0} * 1", "{0} + 0", "{0}.abs()", "{0}")).format(
            first
        )
        *body, last = snippet.lines
        lines = (
            f"kept = {first}",
            f"{first} = {before}",
            *body,
            f"result = {last.removeprefix('return ')}",
            rng.choice(("kept.mul_(2)", "kept.add_(1)", "kept.zero_()")),
            "return result",
        )
        inputs = {k: t for k, t in case.inputs.items() if k in snippet.free_names}
        params = {k: v for k, v in case.params.items() if k in snippet.free_names}
        return self._case(replace(snippet, lines=lines), inputs, params, (), case.spec.structured)


def _tensor(dtype: str, shape: tuple[int, ...], rng: Random) -> Tensor:
    recipe = Recipe("normal", rng.getrandbits(32), rng.choice((1.0, 1.0, 2.0)))
    strides, offset = draw_layout(Choices(rng.randint, 0), shape)
    plain = rng.random() < 0.6 or 0 in strides
    return Tensor(dtype, shape, recipe) if plain else Tensor(dtype, shape, recipe, strides, offset)
