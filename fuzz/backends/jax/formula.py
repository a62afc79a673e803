"""What each family file gives for an op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ulpfuzz.strategies.case import Case

from ..base import filled


@dataclass(frozen=True)
class Formula:
    lines: Sequence[str]
    """Statements that set each output's variable from the inputs'."""
    composed: bool = False
    indexed: bool = False
    """Whether it sets `indices`."""
    converts: bool = True
    """Whether the inputs are first converted to the output's dtype."""


Writer = Callable[[Case], Formula]
Writers = dict[str, Writer]


def one_call(expression: str, composed: bool = False) -> Formula:
    return Formula([f"output = {expression}"], composed)


def spelt(template: str, composed: bool = False) -> Writer:
    """For an op that is one expression, with its parameters in braces."""
    return lambda case: one_call(filled(template, case), composed)
