"""The names in a pack, which is several independent cases in one program."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from ulpfuzz.strategies.dtypes import Array

from .base import Program

T = TypeVar("T")


def named(member: int, name: str) -> str:
    return f"case{member}_{name}"


def joined(programs: Sequence[Program]) -> dict[str, Array]:
    """The pack's arguments, from the programs that would run its members alone."""
    return {
        named(member, name): array
        for member, program in enumerate(programs)
        for name, array in program.arguments.items()
    }


def part(outputs: Mapping[str, T], member: int) -> dict[str, T]:
    prefix = named(member, "")
    return {k.removeprefix(prefix): own for k, own in outputs.items() if k.startswith(prefix)}
