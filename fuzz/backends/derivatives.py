"""Forward mode and second derivatives by function transforms, which PyTorch and JAX spell alike."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ulpfuzz.strategies.calls import DIRECTIONS
from ulpfuzz.strategies.case import Case

from .base import unless

JVP, DUAL, REVERSE = "jvp", "dual", "reverse"
"""The routes: forward mode by transforms and by dual tensors, and double backward."""


def row(names: Collection[str], prefix: str = "") -> str:
    """A tuple of variables."""
    return f"({', '.join(prefix + name for name in names)}{',' * (len(names) == 1)})"


def parts(case: Case, route: str) -> Iterator[Case]:
    """The case, and then with fewer derivatives, for a framework that lacks some of them."""
    if route == REVERSE:
        unless(case.grad_output is not None, "this route is for the tangent of a gradient")
    seconds = [case.second_tangents, {}] if route == JVP else [{}]
    seeds = [case.grad_output] if route == REVERSE else [case.grad_output, None]
    yield from dict.fromkeys(
        replace(case, second_tangents=own, grad_output=seed) for seed in seeds for own in seconds
    )


def outputs_of(case: Case, route: str) -> list[str]:
    """Of a case that `parts` gave."""
    absent = [*list(case.signature.outputs)[1:], *["tangent_output"] * (route == REVERSE)]
    return [name for name in case.outputs if name not in absent]


def transformed(case: Case, route: str, module: str, result: str) -> list[str]:
    """Statements that set `outputs_of` the case. `result` is an expression of its inputs."""
    varying, gradients = ", ".join(case.differentiable), row(case.differentiable, "grad_")

    def along(field: str, expression: str) -> str:
        names = list(getattr(case, field))
        function = f"lambda {', '.join(names)}: {expression}"
        return f"{module}.jvp({function}, {row(names)}, {row(names, DIRECTIONS[field])})"

    lines = [
        f"output, tangent_output = {along('tangents', result)}"
        if route == JVP
        else f"output = {result}"
    ]
    if case.second_tangents:
        first = along("tangents", result) + "[1]"
        lines.append(f"tangent_tangent_output = {along('second_tangents', first)}[1]")
    if case.grad_output is None:
        return lines
    backward = f"{module}.vjp(lambda {varying}: {result}, {varying})[1](grad_output)"
    second = row(case.differentiable, "tangent_grad_")
    if route == JVP:
        return [*lines, f"{gradients}, {second} = {along('tangents', backward)}"]
    seeds = [
        f"tangent_{name}" if name in case.tangents else f"{name} * 0"
        for name in case.differentiable
    ]
    lines.append(f"{gradients}, again = {module}.vjp(lambda {varying}: {backward}, {varying})")
    return [*lines, f"{second} = again({row(seeds)})"]
