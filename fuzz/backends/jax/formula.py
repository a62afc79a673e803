"""What each family file gives for an op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ulpfuzz.strategies.case import Case


@dataclass(frozen=True)
class Formula:
    lines: Sequence[str]
    """Statements that set each output's variable from the inputs'."""
    composed: bool = False


Writers = dict[str, Callable[[Case], Formula]]


def one_call(expression: str, composed: bool = False) -> Formula:
    return Formula([f"output = {expression}"], composed)
