"""A log's distinct problems, with what was refused and what was changed."""

from dataclasses import dataclass, field, replace

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import CaseError

from .problems import Reading, Unrepresentable
from .scanning import Entry, entries


@dataclass
class Refusal:
    reasons: list[str]
    lines: list[int]
    """The first line of each entry that says the same."""


@dataclass
class Imported:
    cases: dict[Case, int] = field(default_factory=dict)
    """Each distinct problem, and the line that first had it."""
    notes: dict[tuple[int, str], None] = field(default_factory=dict)
    """In order: a line, and how its case differs from it."""
    refused: list[Refusal] = field(default_factory=list)
    _with_gradients: set[Case] = field(default_factory=set)

    def add(self, reading: Reading, number: int) -> None:
        """A case with gradients checks the forward pass too, and so replaces one without."""
        case = reading.case
        self.notes.update({(number, note): None for note in reading.notes})
        if case.grad_output is not None:
            forward = replace(case, grad_output=None)
            self.cases.setdefault(case, self.cases.pop(forward, number))
            self._with_gradients.add(forward)
        elif case not in self._with_gradients:
            self.cases.setdefault(case, number)


def _read(entry: Entry, max_elements: int, result: Imported) -> list[str]:
    """Adds the entry's cases to `result`, and returns the reasons for those it cannot."""
    errors: list[Exception] = []
    try:
        for outcome in entry.read(entry.content):
            if not isinstance(outcome, Reading):
                errors.append(outcome)
                continue
            try:
                outcome.case.check_size(max_elements)
                result.add(outcome.noting(*entry.notes), entry.number)
            except CaseError as error:
                errors.append(error)
    except (Unrepresentable, CaseError) as error:
        errors.append(error)
    return list(dict.fromkeys(map(str, errors)))


def read_log(text: str, max_elements: int) -> Imported:
    """An entry that is repeated is read once."""
    result, seen = Imported(), dict[object, Refusal]()
    for entry in entries(text):
        key = entry.read, entry.content
        if key not in seen:
            seen[key] = Refusal(_read(entry, max_elements, result), [])
        if seen[key].reasons:
            seen[key].lines.append(entry.number)
    result.refused = [refusal for refusal in seen.values() if refusal.reasons]
    return result
