"""The errors that blame a user's input, and their spelling hints."""

from collections.abc import Collection
from difflib import get_close_matches


class UsageError(ValueError):
    """An argument or file that cannot be used as given."""


class CaseError(UsageError):
    """A malformed or impossible case. `field` is the path to the part at fault."""

    def __init__(self, field: str, problem: str, file: str = "") -> None:
        super().__init__(field, problem, file)
        self.field, self.problem, self.file = field, problem, file

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.field, self.problem) if part)

    def within(self, parent: str) -> "CaseError":
        return CaseError(f"{parent}.{self.field}" if self.field else parent, self.problem)


def shown(found: object) -> str:
    """Quote a value for a message, cut to a readable length."""
    text = repr(list(found) if isinstance(found, tuple) else found)
    return text if len(text) <= 60 else text[:57] + "..."


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def unknown(what: str, name: object, valid: Collection[str]) -> str:
    """Say that `name` is not a valid `what`, and which valid one is nearest."""
    if not valid:
        return f"unknown {what} {shown(name)}; none is accepted here"
    nearest = get_close_matches(str(name)[:60].lower(), list(valid), n=1, cutoff=0)[0]
    choices = f" Accepted: {', '.join(valid)}" if len(valid) <= 12 else ""
    return f"unknown {what} {shown(name)}; did you mean {nearest!r}?{choices}"


def require(condition: object, field: str, problem: str) -> None:
    if not condition:
        raise CaseError(field, problem)
