"""Finding the commands, verbose lines and cuDNN blocks among the other lines of a log."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ulpfuzz.strategies.errors import CaseError

from . import benchdnn, cudnn, miopen, miopen_tests, pasted, verbose
from .pasted import Line
from .problems import Reading, Unrepresentable, Words

Reader = Callable[[Any], Iterable[Reading | Unrepresentable | CaseError]]


class Entry(NamedTuple):
    """`read(content)` gives its cases. Entries that describe one problem have equal content."""

    number: int
    read: Reader
    content: Hashable
    notes: tuple[str, ...] = ()


class _Program(NamedTuple):
    is_command: Callable[[Words], bool]
    fits: Callable[[str, str], bool]
    read: Reader


_PROGRAMS = {
    "miopen": _Program(miopen.is_command, miopen.fits, miopen.read),
    "tests": _Program(miopen_tests.is_command, miopen_tests.fits, miopen_tests.read),
    "benchdnn": _Program(benchdnn.is_command, benchdnn.fits, benchdnn.read),
}
_END_OF_NAME = r"""(?:\.exe)?["']?(?!\S)"""
_NAMED = re.compile(
    rf"(?P<miopen>MIOpenDriver{_END_OF_NAME})|(?P<tests>test_conv[23]d{_END_OF_NAME})"
    rf"|(?P<benchdnn>benchdnn{_END_OF_NAME}|__REPRO:)",
    re.IGNORECASE,
)
_UNNAMED = re.compile(
    r"(?<![\w/.-])(?:(?P<miopen>)(?=(?:conv|bnorm)(?:b?fp\d+|int8)*\s+-[a-z]\s+\d)"
    r"|(?P<benchdnn>)(?=--(?:conv|deconv|bnorm|matmul|eltwise)\s"
    r"|--(?:ip|pool|softmax|binary)\s+--(?:dir|s?dt|alg|s?tag)=))",
    re.IGNORECASE,
)
"""Arguments that were pasted without their program."""
_HINT = re.compile("miopendriver|conv|bnorm|benchdnn|__repro|_verbose,|cudnn|--")
"""A line without any of these, in lower case, starts no entry."""
_MOST_PIECES = 12
"""A verbose line that is not whole after this many lines was cut short, and not wrapped."""


def _starts_block(text: str) -> bool:
    return bool(cudnn.API_START.search(text) or cudnn.ERROR_START.search(text))


def _below(lines: Sequence[Line], position: int) -> Iterator[tuple[int, Line]]:
    """The lines after one, up to the next that names a program or starts an entry."""
    for later in range(position + 1, len(lines)):
        text = lines[later].text
        if _HINT.search(text.lower()) and (
            verbose.START.search(text) or _NAMED.search(text) or _starts_block(text)
        ):
            return
        yield later, lines[later]


def _block(lines: Sequence[Line], position: int, member: re.Pattern[str]) -> list[str]:
    texts = [lines[position].text]
    for _, line in _below(lines, position):
        if not member.search(line.text):
            break
        texts.append(line.text)
    return texts


def _verbose_fields(text: str, below: Iterator[tuple[int, Line]], template: Words) -> Words | None:
    """A line that lacks fields takes the lines below, if they end it with a time."""
    if (fields := verbose.fields_of(text, template)) is not None:
        return fields
    for _, (_, line) in zip(range(_MOST_PIECES), below, strict=False):
        spaced = verbose.NEW_WORD.match(line.text) and text[-1:] not in ",_"
        text += " " * bool(spaced) + line.text
        if (fields := verbose.fields_of(text, template)) is not None:
            return fields if not fields or re.search(r",[\d.e+-]*\s*$", text) else None
    return None


def _commands(lines: Sequence[Line], position: int) -> Iterator[tuple[Entry, int]]:
    """The commands that start on a line, each with the position of its last line."""
    line = lines[position]
    starts = list(_NAMED.finditer(line.text))
    if not starts and (unnamed := _UNNAMED.search(line.text)):
        starts = [unnamed]
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        program, text = _PROGRAMS[str(start.lastgroup)], line.text[start.end() :]
        if following:  # The last word before the next program's name is its folder.
            text = re.sub(r"(?<!\S)[^\s;&|`]*$", "", line.text[start.end() : following.start()])
        below = iter(()) if following else _below(lines, position)
        command = pasted.command_of(text, below, (position, line), program.fits, _UNNAMED)
        if program.is_command(command.words):
            yield Entry(line.number, program.read, command.words, command.notes), command.end


def entries(text: str) -> Iterator[Entry]:
    lines, template, taken = list(pasted.lines_of(text)), verbose.TEMPLATE, -1
    for position, line in enumerate(lines):
        if position <= taken or not _HINT.search(line.text.lower()):
            continue
        if len(parts := verbose.START.split(line.text)) > 1:
            for part in parts[1:]:  # Threads write into each other's lines.
                template = verbose.template_of(part) or template
                fields = _verbose_fields(part, _below(lines, position), template)
                if fields != ():
                    yield Entry(line.number, verbose.read, fields)
        elif call := cudnn.API_START.search(line.text):
            block = _block(lines, position, cudnn.API_LINE)
            taken = position + len(block) - 1
            yield Entry(line.number, cudnn.read_api, cudnn.api_fields(call[1], block))
        elif cudnn.ERROR_START.search(line.text):
            block = _block(lines, position, cudnn.ERROR_LINE)
            taken = position + len(block) - 1
            yield Entry(line.number, cudnn.read_error, cudnn.error_fields(block))
        else:
            for entry, end in _commands(lines, position):
                taken = end
                yield entry
