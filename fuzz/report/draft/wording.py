"""A finding in a maintainer's words, which are not ours."""

import math
import re
from collections.abc import Iterator, Sequence

from ulpfuzz.findings.finding import Finding
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Axis, Trigger
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.ops.params import REQUIRED

from .. import words
from ..markdown import escaped

_ONNX_OPERATOR = re.compile(r" = ([A-Z]\w+) [<(]")
_ROUTES = {
    "to_mkldnn": "a `to_mkldnn()` input",
    "jvp": "`jvp`",
    "dual": "dual tensors",
    "reverse": "double backward",
    "forced": "`torch._nnpack_spatial_convolution`",
    "constants": "weights as initializers",
    "inputs": "weights as graph inputs",
}
_OTHER_ROUTES = {
    "to_mkldnn": "on ordinary tensors",
    "constants": "with the weights as inputs",
    "inputs": "with the weights as constants",
    "reverse": "in forward mode",
    **dict.fromkeys(("jvp", "dual"), "in another mode of differentiation"),
}
_SAMPLED = "The expected values are those of the plain call on the CPU, with each step in float64."
_SLOPES = " Where finite differences of that call contradict its gradient, they are used instead."
_MOST_OPS = 6
_CPP_SOURCE = re.compile(r"\.(cc|cpp|h):\d+")
_LAYOUTS = {"sliced": "non-contiguous", "permuted": "transposed", "broadcast": "expanded"}
_CONDITIONS = {
    "non-finite=nan": "a NaN",
    "non-finite=inf": "an infinity",
    "threads": "several threads",
    "deterministic": "deterministic mode",
    "empty axis": "an empty axis",
    "earlier calls": "earlier calls in the process",
    "mixed dtypes": "mixed dtypes",
    "duplicates": "duplicate entries",
    "explicit_zeros": "stored zeros",
    "gradients": "gradients",
    "tangents": "a tangent",
    "second_tangents": "forward over forward mode",
    "out": "`out=`",
    "out=input": "an input as `out=`",
    "in_place": "its in-place form",
    "dynamic shapes": "`dynamic=True`",
    "optimiser": "graph optimisation",
    "jit": "`jit`",
}
_CURES = {
    "size": "with every axis cut to 2",
    "values": "on small random integers",
    "non-finite": "on finite values",
    "threads": "on one thread",
    "gradients": "in the forward pass alone",
    "vectorised": "with `ATEN_CPU_CAPABILITY=default`",
    "instruction set": "with `ONEDNN_MAX_CPU_ISA=SSE41`",
}


def _condition(finding: Finding, trigger: Trigger) -> str:
    if trigger.name == "layout":
        return f"{_LAYOUTS.get(trigger.value, trigger.value)} `{trigger.detail}`"
    if trigger.name.endswith(".storage"):
        return f"sparse {trigger.value.upper()} `{trigger.name.removesuffix('.storage')}`"
    if trigger.name == "route":
        return _ROUTES.get(trigger.value, "ordinary tensors")
    if trigger.name in finding.case.params:
        value = finding.case.params[trigger.name]
        return f"`{trigger.name}={list(value) if isinstance(value, tuple) else value!r}`"
    return _CONDITIONS.get(trigger.key, f"`{trigger.key}`")


def _conditions(finding: Finding) -> list[str]:
    """The route is one unless it is the plain one: the other may simply not reach the library."""
    named = [_ROUTES[finding.route]] if finding.route in ("to_mkldnn", "forced") else []
    for trigger in finding.triggers:
        implied = trigger.name == "gradients" and finding.output.startswith("grad_")
        if trigger.name == "size":
            named.append(trigger.detail)
        elif trigger.name == "values" and finding.effect:
            continue  # Ordinary values show it too.
        elif trigger.name == "values":
            named += [f"{trigger.detail} values"] * (trigger.detail in ("large", "tiny"))
            named += ["a large mean and a small spread"] * ("mean" in trigger.detail)
        elif trigger.axis != Axis.DTYPE and not implied:
            machine = trigger.axis == Axis.VARIANT and trigger.name not in _CONDITIONS
            named += [_condition(finding, trigger)] * (not machine)
    return list(dict.fromkeys(filter(None, named)))


def _listed(items: Sequence[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def _subject(finding: Finding) -> str:
    output = finding.output
    if output.startswith("tangent_grad_"):
        return f"second derivative in `{output.removeprefix('tangent_grad_')}`"
    if output.startswith("tangent_"):
        return "tangent" if output == "tangent_output" else "second derivative"
    if output.startswith("grad_"):
        return f"gradient of `{output.removeprefix('grad_')}`"
    return "result" if output == "output" else f"`{output}`"


def _values(finding: Finding) -> str:
    worst, dtype = finding.comparison.worst, finding.case.outputs[finding.output].dtype
    assert worst is not None
    return f"{words.number(worst.actual, dtype)} instead of {words.number(worst.expected, dtype)}"


def _damage(problem: str) -> str:
    name = "".join(re.findall(r"`\w+`", problem)[:1]) or "an input"
    return f"writes outside {name}" if "beside" in problem else f"overwrites {name}"


def _symptom(finding: Finding, limit: int) -> str:
    kind, problem = finding.kind, finding.comparison.problem
    if finding.comparison.ensemble:
        return f"gives an inaccurate {_subject(finding)}: {problem}"
    if finding.comparison.rows:
        return f"depends on the batch: {problem}"
    if finding.comparison.worst:
        quality = {Verdict.IMPRECISE: "an inaccurate", Verdict.ADVISORY: "an unexpected"}.get(
            kind, "a wrong"
        )
        return f"gives {quality} {_subject(finding)}: {_values(finding)}"
    problem = problem.replace("the worker", "the process")
    if _CPP_SOURCE.search(problem) and len(problem) > limit:  # What went wrong comes last.
        problem = f"{problem.partition(':')[0]}: ...{problem[-limit:].partition(' ')[2]}"
        limit = len(problem)
    message = escaped(words.printable(problem, limit))
    return {
        Verdict.CRASH: f"crashes: {message}",
        Verdict.HANG: "hangs",
        Verdict.MEMORY: _damage(problem),
        Verdict.ERROR: f"raises {message}",
        Verdict.NONDETERMINISTIC: f"gives a different {_subject(finding)} from run to run",
    }.get(kind, f"gives a wrong {_subject(finding)}: {message}")


def _own_names(finding: Finding) -> list[str]:
    """What the framework calls the op, where it does not share PyTorch's names."""
    text = finding.script.text if finding.script else ""
    if operators := _ONNX_OPERATOR.findall(text.rpartition("parse_model")[2].partition("''')")[0]):
        return [name for name in operators if name != "Cast"] or operators
    pattern = finding.wording.functions
    functions = set(re.findall(rf"\b({pattern})\(", text)) if pattern else set()
    functions &= (
        set(re.findall(r"(?:output = |return )([\w.]+)\(", text)) if len(functions) == 1 else set()
    )
    alone = len(functions) == 1 and not (finding.composed or finding.case.spec.graph)
    return list(functions) if alone else []


def title(finding: Finding) -> str:
    case, place = finding.case, finding.wording.place
    place = f"in {escaped(finding.backend)}" if place is None else place
    conditions = _listed(_conditions(finding))
    steps = [case.op] if "+" not in case.op else [k.partition(".")[0] for k in case.op.split("+")]
    op = " then ".join(f"`{step}`" for step in _own_names(finding) or steps)
    op = "program" if case.snippet and "+" in case.op else op
    parts = [case.dtype, op, place, conditions and f"with {conditions}", _symptom(finding, 80)]
    return " ".join(filter(None, parts))


def summary(finding: Finding) -> str:
    case, worst = finding.case, finding.comparison.worst
    tensors = "; ".join(f"`{name}` {words.tensor(t)}" for name, t in case.tensors.items())
    call = f"`{words.call(case)}`"
    if case.spec.graph and not (case.traced or "+" not in case.op):
        call = "The graph in the script"
    elif names := _own_names(finding):
        call = f"{' then '.join(f'`{name}`' for name in names)}, used as PyTorch's {call},"
    elif finding.wording.foreign:
        call = f"The equivalent of PyTorch's {call}"
    text = f"{call} {_symptom(finding, 160)}"
    if (
        worst
        and finding.kind == Verdict.IMPRECISE
        and finding.comparison.failures
        and not worst.near_zero
    ):
        text += f" ({words.ulps(worst.error_ulps)} ULP)" * math.isfinite(worst.error_ulps)
    text = f"{text.rstrip('.')}. Tensors: {tensors}."
    if finding.in_the_standard:
        text += (
            " The fault is in the operator's function body: a model that has the body in its place"
            " (`onnx.inliner`) fails in the same way."
        )
    if cause := finding.cause:
        text += (
            f"\n\n**Cause.** {cause.evidence or cause.name.replace('_', ' ').capitalize() + '.'}"
        )
    return text


def expected(finding: Finding) -> str:
    case, worst = finding.case, finding.comparison.worst
    shape, name = case.outputs.get(finding.output, case.outputs["output"])
    if finding.comparison.rows:
        text = "Expected: the same bits for a row in any batch, as the kernel declares."
    elif finding.kind == Verdict.MEMORY:
        text = "Expected: the inputs, and the memory around them, stay as they were."
    elif finding.kind == Verdict.NONDETERMINISTIC:
        text = "Expected: the same bits on each run, on one thread or in deterministic mode."
    elif worst is None:
        text = f"Expected: a result of dtype {name} and shape {list(shape)}."
    else:
        width = "extended precision" if name == "float64" else "float64"
        how = f"in {width}" if DTYPES[name].floating else "in exact integers"
        source = "its reference" if case.traced else "the op's definition"
        text = f"The expected values are {source}, evaluated with NumPy {how}."
        if finding.comparison.sampled:
            text = _SAMPLED + _SLOPES * finding.output.startswith("grad_") * bool(case.snippet)
        elif case.snippet:
            text = f"The expected values are those of each step's definition, evaluated {how}."
        if (
            DTYPES[name].floating
            and math.isfinite(worst.error)
            and finding.kind.failed
            and not finding.comparison.sampled
            and finding.comparison.failures
        ):
            steps = f"each step to float32 and the result to {name}"
            text += (
                f" Rounding {steps if DTYPES[name].narrow else f'in {name}'} explains an error of"
                f" at most {worst.budget:.2g}; this one is {worst.error:.4g}."
            )
    return " ".join([text, *_elsewhere(finding)])


def _elsewhere(finding: Finding) -> Iterator[str]:
    """Another framework has none of this one's layouts and ways to call an op."""
    if finding.comparison.worst is None or finding.keys(Axis.PATH) - {*_CONDITIONS}:
        return
    passing = (w.version for w in finding.witnesses if w.native and w.verdict == Verdict.PASS)
    names = dict.fromkeys(own.partition(",")[0] for own in passing)
    names.pop(finding.version.partition(",")[0], None)
    if names:
        yield f"On the same values, the result is right in {escaped(_listed(list(names)))}."


def _effect(finding: Finding) -> Iterator[str]:
    if (effect := finding.effect) is None:
        return
    shapes = ", ".join(f"`{name}` {list(shape)}" for name, shape in effect.shapes)
    if effect.failing:
        some = f"{effect.failing:,} of {effect.elements:,} elements are"
        result = (
            f"{some if effect.elements > 1 else 'the result is'} further off than rounding explains"
        )
        if math.isfinite(effect.largest_error):
            result += f", by up to {effect.largest_error:.3g} where the right values reach"
            result += f" {effect.largest_value:.3g}"
    else:
        verbs = {Verdict.CRASH: "crashes", Verdict.ERROR: "raises", Verdict.MEMORY: "does so"}
        result = f"it {verbs.get(effect.verdict, 'fails')} too"
    yield f"At a larger size ({shapes}), on random values, {result}."


def _cure(finding: Finding, trigger: Trigger) -> str:
    if trigger.name == "layout":
        return f"with a contiguous `{trigger.detail}`"
    if trigger.name.endswith(".storage"):
        return f"with a dense `{trigger.name.removesuffix('.storage')}`"
    if trigger.axis == Axis.DTYPE:
        own = DTYPES[finding.case.dtype]
        return "in int32" if own.byte and not own.floating else "in float32"
    param = finding.case.spec.params.get(trigger.name)
    if param and param.default is REQUIRED:
        return f"with another `{trigger.name}`"
    if trigger.name == "route":
        return _OTHER_ROUTES.get(trigger.value, "on another path to the same op")
    return _CURES.get(trigger.name) or f"without {_condition(finding, trigger)}"


def _is_sure(finding: Finding, trigger: Trigger) -> bool:
    """An error of float64 is merely within float32's own, and a corrupt heap is noticed by luck."""
    lucky = finding.kind == Verdict.CRASH and (
        trigger.name == "values"
        or (trigger.axis == Axis.VARIANT and "SIGABRT" in finding.comparison.problem)
    )
    return not lucky and trigger.key != "dtype=float64"


def facts(finding: Finding, others: Sequence[str]) -> Iterator[str]:
    # Without its tangents, a further derivative does not exist.
    named = ("tangents", "second_tangents") * finding.output.startswith("tangent_")
    cured = (own for own in finding.triggers if own.name not in named and _is_sure(finding, own))
    if cures := [_cure(finding, own) for own in cured]:
        yield f"It does not show {_listed(cures, 'or')}."
    yield from (f"It is {edge}." for edge in finding.edges)
    yield from _effect(finding)
    if others:
        alike = "The same cause shows" if finding.cause else "A like failure shows"
        named_ops = [f"`{op}`" for op in others]
        if len(others) > _MOST_OPS:
            named_ops[_MOST_OPS - 1 :] = [f"{len(others) - _MOST_OPS + 1} more ops"]
        yield f"{alike} in {_listed(named_ops)}."
    if finding.base:
        yield f"It fails in the same way on the CPU, with {escaped(finding.base)}."
    if finding.networks:
        yield f"It was reduced from a config of {escaped(', '.join(finding.networks))}."
    if finding.flaky and not finding.script:
        yield "The fault comes and goes, so the script loops."
    if finding.reproduced is False and not (finding.script and finding.script.printed):
        yield "The script was not seen to fail in a fresh process."
    if finding.script and finding.script.cycled:
        yield "The script repeats a few values to stay short, so its numbers are not the title's."
    elif finding.script and finding.script.varies:
        yield "The wrong value differs between processes, so the script's is not the title's."
    if finding.composed:
        yield "The framework has no such op, so the script composes it from several calls."
    if kernels := [
        kernel for kernel in finding.kernels if not kernel.startswith(finding.wording.usual_kernels)
    ]:
        yield f"Kernels that ran: {escaped(', '.join(kernels))}."
