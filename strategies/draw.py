"""The strategy for whole cases: an op's config, then layouts, storage and values."""

import math
import random
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .aim import Aim
from .case import Case
from .choices import Choices, Source, strategy_for
from .dtypes import DTYPES, FLOAT8, FLOATS, USUAL, Shape
from .errors import CaseError, UsageError, unknown
from .functions import functions
from .graph import Graph, updates_its_input
from .graphs import draw_graph
from .layouts import channels_last, draw_layout
from .ops import OPS
from .ops.chain import op_named
from .ops.graph import UNSET, cotangent_names, graph_op
from .ops.spec import Config, Op
from .storage import draw_storage
from .tensor import Tensor
from .values import PLACES, SPECIALS, Recipe

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

LONGEST = 1 << 22
LONG = 65536

VALUE_WEIGHTS = {
    "integers": 16,
    "normal": 26,
    "positive": 12,
    "constant": 7,
    "offset": 16,
    "wide": 10,
    "extreme": 3,
    "special": 10,
}
# A fast path, for either usual layout, often checks some tensors and assumes the others. So many
# configs have just one odd tensor, or odd parameters beside usual activations.
_LAYOUT_MIXES = {"usual": 28, "one": 32, "parameters": 18, "any": 22}
_GRADIENT_PERCENT = 40
CHAIN = "chain"
"""Stands for all graphs, chains included, wherever ops are chosen by name."""
_CHAIN_WEIGHT = 45


def cases(
    ops: Sequence[str] | None = None,
    dtypes: Sequence[str] | None = None,
    *,
    gradients: bool = True,
    longest: int = LONGEST,
) -> "SearchStrategy[Case]":
    """A Hypothesis strategy for valid cases of these ops and dtypes (default: all but 8-bit).

    With `gradients`, some cases have a `grad_output`. Drawn sizes stop at `longest`.
    """
    menu = select(ops, dtypes) if dtypes else without_bytes(select(ops, None), bool(ops))
    weights = cell_weights(menu)

    def build(source: Source) -> Case:
        choices = Choices(source, longest)
        op, dtype = choices.weighted(weights)
        return draw_case(choices, op, dtype, menu[op], gradients)

    return strategy_for(build)


def cell_weights(menu: Mapping[str, Sequence[str]]) -> dict[tuple[str, str], int]:
    """How often each op of the result of `select` is drawn in each dtype."""
    weights: dict[tuple[str, str], int] = {}
    for op, own in menu.items():
        weight = 100 * (OPS[op].weight if op in OPS else _CHAIN_WEIGHT)
        total = sum(DTYPES[dtype].weight for dtype in own)
        weights |= {(op, dtype): int(weight * DTYPES[dtype].weight / total) for dtype in own}
    return weights


def draw_case(
    draw: Choices,
    name: str,
    dtype: str,
    allowed: list[str],
    gradients: bool = True,
    aim: Aim | None = None,
) -> Case:
    """`allowed` are the dtypes that other inputs may have."""
    if name == CHAIN:
        name, graph, config = draw_graph(draw, dtype)
        op = graph_op(name, graph) if graph else op_named(name)
        return dressed(draw, op, config, dtype, allowed, gradients, aim, graph)
    op = OPS[name]
    config = op.draw_aimed(draw, aim) if aim and op.draw_aimed else op.draw(draw, dtype)
    return dressed(draw, op, config, dtype, allowed, gradients, aim)


def dressed(
    draw: Choices,
    op: Op,
    config: Config,
    dtype: str,
    allowed: list[str],
    gradients: bool = True,
    aim: Aim | None = None,
    graph: Graph | None = None,
) -> Case:
    """A config with layouts, storage and values, which take most of the time of a draw."""
    if op.name == "to":
        config = _with_8_bit_target(draw, config, allowed)
    percent = (aim.gradients if aim else _GRADIENT_PERCENT) * gradients
    case = _with_layouts(draw, op, config, dtype, allowed, percent, bool(aim), graph)
    if graph and updates_its_input(graph):
        with suppress(CaseError):  # Its elements may share memory.
            case = replace(case, in_place=True, grad_output=None)
    return with_values(case, draw.weighted(VALUE_WEIGHTS), draw.integer(0, 2**32 - 1))


def dressed_anew(
    draw: Choices, case: Case, dtype: str, allowed: list[str], aim: Aim | None
) -> Case:
    """The shapes and parameters of a single op's case, with all else drawn again.

    Its dtype changes only from one float to another. Raises `CaseError` if the op refuses that.
    """
    dtype = dtype if {dtype, case.dtype} <= set(FLOATS) else case.dtype
    others = {k: t.dtype for k, t in case.inputs.items() if t.dtype != case.dtype}
    config = Config({k: t.shape for k, t in case.inputs.items()}, case.params, others)
    percent = aim.gradients if aim else _GRADIENT_PERCENT
    case = _with_layouts(draw, case.spec, config, dtype, allowed, percent, bool(aim), None)
    return with_values(case, draw.weighted(VALUE_WEIGHTS), draw.integer(0, 2**32 - 1))


def select(
    ops: Sequence[str] | None, dtypes: Sequence[str] | None, kernels: Collection[str] = ()
) -> dict[str, list[str]]:
    """The dtypes to draw for each op. Raises `UsageError` for a wrong name or an empty choice.

    `kernels` are further names that count as ops.
    """
    taken_by = {name: op.dtypes for name, op in OPS.items()} | {CHAIN: FLOATS}
    taken_by |= {name: USUAL for name in kernels if name not in taken_by}
    for what, names, valid in (("op", ops, taken_by), ("dtype", dtypes, DTYPES)):
        if isinstance(names, str):
            raise UsageError(f"expected a list of {what} names; found the string {names!r}")
        for name in names or ():
            if name not in valid:
                raise UsageError(unknown(what, name, valid))
    menu = {
        name: [dtype for dtype in own if not dtypes or dtype in dtypes]
        for name, own in taken_by.items()
        if not ops or name in ops
    }
    if not any(menu.values()):
        raise UsageError(f"none of the ops {', '.join(menu)} takes {', '.join(dtypes or ())}")
    return {name: taken for name, taken in menu.items() if taken}


def without_bytes(menu: Mapping[str, Sequence[str]], named: bool) -> dict[str, list[str]]:
    """The result of `select`, for users' code that has not asked for 8-bit dtypes.

    An op that needs them stays only if it was `named`.
    """
    needs = {op for op in menu if op in OPS and OPS[op].family == "quantised"}
    return {
        op: [dtype for dtype in own if dtype in USUAL or op in needs]
        for op, own in menu.items()
        if named or op not in needs
    }


def selects(menu: Mapping[str, Sequence[str]], op: str, dtype: str | None) -> bool:
    """Whether the result of `select` has an op or a chain, in this dtype or in any."""
    dtypes = menu.get(op if op in OPS or op in menu or op in functions() else CHAIN, ())
    return dtype in dtypes if dtype else bool(dtypes)


def _with_8_bit_target(draw: Choices, cast: Config, allowed: Sequence[str]) -> Config:
    """Half of the casts go to an 8-bit dtype, where the run has any."""
    targets = [dtype for dtype in allowed if DTYPES[dtype].byte]
    target = draw.pick(targets) if targets and draw.chance(50) else cast.params["dtype"]
    saturate = draw.pick((None, True, False)) if target in FLOAT8 else None
    return replace(cast, params={"dtype": target, "saturate": saturate})


def _sparse_percent(op: Op) -> int:
    return 2 if not op.sparse_inputs else 15 if len(op.sparse_inputs) == 1 else 35


def _with_layouts(
    draw: Choices,
    op: Op,
    config: Config,
    dtype: str,
    allowed: list[str],
    gradients: int,
    aimed: bool,
    graph: Graph | None,
) -> Case:
    """`gradients` is a percentage. A library gets dense tensors, and mostly the usual layouts."""
    dtypes = dict.fromkeys(config.shapes, dtype) | dict(config.dtypes)
    if op.promotes and len(dtypes) > 1 and dtype in USUAL and draw.chance(8):
        # Beside a second 8-bit dtype, the case might not be valid.
        usual = [own for own in allowed if own in USUAL]
        dtypes[draw.pick(list(dtypes))] = draw.pick(usual or [dtype])
    sparse = []
    bytewise = any(DTYPES[own].byte for own in dtypes.values())
    if not (op.graph or aimed or bytewise) and draw.chance(_sparse_percent(op)):
        candidates = op.sparse_inputs or [name for name in op.inputs if name not in op.indexes][:1]
        sparse = [draw.pick(candidates) for _ in range(draw.integer(1, 2))]
    names = [*config.shapes, *["grad_output"] * bool(gradients and draw.chance(gradients))]
    mix, odd = (
        draw.weighted(_LAYOUT_MIXES | {"usual": 100} if aimed else _LAYOUT_MIXES),
        [draw.pick(names)],
    )
    usually_last = draw.chance(40)
    if mix == "parameters":
        odd = list(config.shapes)[1:] or odd

    def tensor(name: str, dtype: str, shape: Shape) -> Tensor:
        if name in sparse and shape:
            return Tensor(dtype, shape, UNSET, storage=draw_storage(draw, shape))
        if mix == "any" or (mix in ("one", "parameters") and name in odd):
            return Tensor(dtype, shape, UNSET, *draw_layout(draw, shape, unusual=mix != "any"))
        last = usually_last and len(shape) >= 3
        return Tensor(dtype, shape, UNSET, channels_last(shape) if last else None)

    inputs = {name: tensor(name, dtypes[name], shape) for name, shape in config.shapes.items()}
    for name in op.without_gradient:  # An op may write to these.
        if name in inputs and inputs[name].layout == "broadcast":
            inputs[name] = replace(inputs[name], strides=None)
    case = Case(op.name, inputs, config.params, graph=graph)
    if "grad_output" in names and case.differentiable:
        seeds = ["grad_output", *(cotangent_names(graph) if graph else ())]
        types = {name: case.outputs[name.removeprefix("grad_")] for name in seeds}
        case = case.with_tensors({k: tensor(k, own.dtype, own.shape) for k, own in types.items()})
    return replace(case, threads=2) if case.work > 2000 and draw.chance(15) else case


def large_case(op: str, dtype: str) -> Case:
    """The op's large config on normal values, with gradients if it has any."""
    config = OPS[op].large
    dtypes = dict.fromkeys(config.shapes, dtype) | dict(config.dtypes)
    inputs = {
        name: Tensor(dtypes[name], shape, Recipe("normal", seed))
        for seed, (name, shape) in enumerate(config.shapes.items())
    }
    for name, extent in ((k, e) for k, e in OPS[op].indexes.items() if k in inputs):
        reach = extent(inputs, config.params) - 0.51
        inputs[name] = replace(inputs[name], data=Recipe("uniform", 0, reach))
    case = Case(op, inputs, config.params).with_valid_values()
    shape, dtype = case.outputs["output"]
    grad_output = Tensor(dtype, shape, Recipe("normal", len(inputs)))
    return replace(case, grad_output=grad_output) if case.differentiable else case


def with_values(
    case: Case,
    distribution: str,
    seed: int,
    scale: float | None = None,
    special: str | None = None,
    place: str | None = None,
    scales: Sequence[float] = (1.0, 1.0, 1.0, -1.0, 4.0, -32.0, 0.015625),
) -> Case:
    """The same config with new values. `distribution` is a key of `VALUE_WEIGHTS`.

    The other arguments are for the first input's recipe, and are drawn if left out: its scale from
    `scales`.
    """
    rng = random.Random(seed)
    tensors = case.tensors
    first = next(iter(case.operands), "")
    marked = first if special else None
    if distribution == "special":
        marked = rng.choice([first, rng.choice(list(tensors))])
        distribution = rng.choice(("integers", "normal", "normal", "offset"))
    elif (absorbed := list(case.spec.absorbs(case.params))) and not special and rng.random() < 0.25:
        marked = rng.choice(absorbed)
    recipes = {}
    for name, tensor in tensors.items():
        if name in case.spec.structured:
            continue
        if name in case.indexes:
            last = case.indexes[name] - 1
            reach = rng.choice((last, last, min(last, 1))) + 0.49
            recipes[name] = Recipe("uniform", rng.getrandbits(32), reach)
            continue
        # A second tensor of large or wide values mostly drowns what the first would show.
        follows = name == first or distribution in ("integers", "positive") or rng.random() < 0.5
        chosen = distribution if follows else "normal"
        # One value outside the domain spoils all of a result that has many terms.
        plain = chosen in ("integers", "normal") or case.spec.accumulates
        if name in case.spec.usually and plain and not scale and rng.random() < 0.8:
            chosen = case.spec.usually[name]
        options: dict[str, Any] = {"absolute": name in case.spec.non_negative}
        if name == first and (scale or chosen in ("normal", "positive")):
            options["scale"] = scale or rng.choice(scales)
        if name == first and chosen == "integers" and not scale and rng.random() < 0.15:
            # Whole rows of zeros, where a norm has a kink.
            options |= {"density": rng.choice((0.0, 0.5)), "run": max((*tensor.shape[-1:], 1))}
        if tensor.storage.sparse:
            row = math.prod(tensor.shape[len(tensor.shape) - tensor.storage.dense_dims :])
            density = rng.choice((0.0, 0.1, 0.3, 0.3, 0.5, 0.5, 0.7, 1.0))
            options |= {"density": density, "run": max(row, 1)}
        if name == marked:
            options["special"] = special or rng.choice([*SPECIALS, "nan", "-inf"])
            options["place"] = place or rng.choice(list(PLACES))
        recipes[name] = Recipe(chosen, rng.getrandbits(32), **options)
    with suppress(CaseError):  # A traced reference may refuse them.
        case = case.with_recipes(recipes)
    return case.with_valid_values() if case.spec.domains else case
