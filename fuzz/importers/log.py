"""Finding driver lines in a log as people paste it: with prompts, prefixes and other output."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import CaseError

from . import miopen, onednn
from .problems import Unrepresentable, insist

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CONTINUED = re.compile(r"\s*(\\|\s[`^])\s*$")
_MIOPEN = re.compile(r"MIOpenDriver(?:\.exe)?[\"']?\s+(?=[a-z]\w*(?:\s+-|\s*$))")
_BENCHDNN = re.compile(
    r"benchdnn(?:\.exe)?[\"']?\s+(?=-)|__REPRO:\s*|(?:^|\s)(?=--(?:conv|deconv|bnorm)\s)"
)
_VERBOSE = re.compile(r"(?:onednn|dnnl|mkldnn)_verbose,")
_END_OF_COMMAND = re.compile(r"\s(?:#\s|\d?>)|[|;&]")


@dataclass
class Imported:
    cases: dict[Case, int] = field(default_factory=dict)
    """Each distinct problem, and the line that first had it."""
    refused: list[tuple[int, str]] = field(default_factory=list)
    """Line numbers, and why no case stands for them."""
    _with_gradients: set[Case] = field(default_factory=set)

    def add(self, case: Case, number: int) -> None:
        """A case with gradients checks the forward pass too, and so replaces one without."""
        forward = replace(case, grad_output=None)
        if case.grad_output is not None:
            self.cases.setdefault(case, self.cases.pop(forward, number))
            self._with_gradients.add(forward)
        elif forward not in self._with_gradients:
            self.cases.setdefault(case, number)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Continued lines are joined, under the number of the first."""
    start, joined = 0, ""
    for number, raw in enumerate(text.split("\n"), 1):
        line = _COLOUR.sub("", raw).replace("\xa0", " ")
        line = re.sub(r"^\s*>+\s", "", line) if joined else line  # A shell's second prompt.
        start = start if joined else number
        if match := _CONTINUED.search(line):
            joined += line[: match.start()] + " "
        else:
            yield start, joined + line
            joined = ""
    if joined:
        yield start, joined


def _words(command: str) -> Sequence[str]:
    return [word.strip("'\"`") for word in _END_OF_COMMAND.split(command)[0].split()]


class _Verbose:
    """Reads verbose lines by the field names of the last header."""

    def __init__(self) -> None:
        self._names = onednn.TEMPLATE.split(",")

    def read(self, line: str) -> Iterator[Case]:
        head, marker, template = line.partition("template:")
        if marker:
            names = template.strip().split(",")
            if "primitive" in names and "operation" in names:
                self._names = names[names.index("operation") :]
            return
        fields = head.strip().split(",")
        start = next(
            (i for i, f in enumerate(fields[:4]) if f == "exec" or f.startswith("create:cache")),
            None,
        )
        if start is None:
            return  # Information on the library or the machine.
        insist("graph" not in fields[:start], "a graph partition cannot be imported")
        named = dict(zip(self._names, fields[start:], strict=False))
        insist(set(onednn.TEMPLATE.split(",")) <= set(named), "the line is cut short")
        yield from onednn.read_verbose(named)


def read_log(text: str, max_elements: int) -> Imported:
    result, verbose = Imported(), _Verbose()
    for number, line in _lines(text):
        if match := _VERBOSE.search(line):
            cases = verbose.read(line[match.end() :])
        elif match := _MIOPEN.search(line):
            cases = miopen.read_command(_words(line[match.end() :]))
        elif match := _BENCHDNN.search(line):
            cases = onednn.read_benchdnn(_words(line[match.end() :]))
        else:
            continue
        try:
            for case in cases:
                case.check_size(max_elements)
                result.add(case, number)
        except (Unrepresentable, CaseError) as error:
            result.refused.append((number, str(error)))
    return result
