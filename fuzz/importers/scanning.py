"""Finding the commands, verbose lines and cuDNN blocks among the other lines of a log."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple

from ulpfuzz.strategies.errors import CaseError

from . import benchdnn, cudnn, cudnn_snippet, miopen, miopen_tests, pasted, verbose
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
    adds_up: Callable[[Words], bool] | None = None
    """For a program whose flags take lists of numbers."""


_PROGRAMS = {
    "miopen": _Program(miopen.is_command, miopen.fits, miopen.read),
    "tests": _Program(
        miopen_tests.is_command, miopen_tests.fits, miopen_tests.read, miopen_tests.adds_up
    ),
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
_STARTS = (_NAMED, verbose.START, cudnn.API_START, cudnn.ERROR_START, cudnn_snippet.START)
_LONGEST_START = 100
"""In characters."""
_HINT = re.compile("miopendriver|conv|bnorm|benchdnn|__repro|_verbose,|cudnn|randn|--")
"""A line without any of these, in lower case, starts no entry."""
_MOST_PIECES = 12
"""A verbose line that is not whole after this many lines was cut short, and not wrapped."""
_LONGEST_BLOCK = 200
"""In lines. cuDNN's longest call has under half as many, unless they are wrapped."""
_SETTINGS = 4
"""So many lines above the first tensor of PyTorch's script hold its settings."""


def _lines(text: str) -> list[Line]:
    """The log's lines. Two are one if the break between them hides the start of an entry."""
    lines: list[Line] = []
    for line in pasted.lines_of(text):
        if lines and _hides_a_start(lines[-1].text, line.text):
            line = Line(lines[-1].number, lines.pop().text.rstrip() + line.text.lstrip())
        lines.append(line)
    return lines


def _hides_a_start(above: str, below: str) -> bool:
    end, beginning = above.rstrip()[-_LONGEST_START:], below.lstrip()[:_LONGEST_START]
    if not _HINT.search((end + beginning).lower()):
        return False
    return any(
        found.start() < len(end) and not start.match(end, found.start())
        for start in _STARTS
        for found in start.finditer(end + beginning)
    )


def _below(lines: Sequence[Line], position: int) -> Iterator[tuple[int, Line]]:
    """The lines after one, up to the next that names a program or starts an entry."""
    for later in range(position + 1, len(lines)):
        text = lines[later].text
        if _HINT.search(text.lower()) and any(start.search(text) for start in _STARTS):
            return
        yield later, lines[later]


def _block(lines: Sequence[Line], position: int) -> list[Line]:
    """A line, and those below that may hold its fields."""
    below = islice(_below(lines, position), _LONGEST_BLOCK)
    return [lines[position], *(line for _, line in below)]


def _script(lines: Sequence[Line], position: int) -> tuple[Entry, int] | None:
    """PyTorch's script with the block that it prints next, and the last start that it takes."""
    if not (start := cudnn_snippet.START.search(lines[position].text.strip())):
        return None
    own = _block(lines, position)
    text, last = pasted.glued(own), position + len(own)
    if cudnn.ERROR_START.search(own[0].text):
        last = position
    follows = last < len(lines) and cudnn.ERROR_START.search(lines[last].text)
    block = cudnn.error_fields(pasted.glued(_block(lines, last))) if follows else ()
    above = pasted.glued(lines[max(position - _SETTINGS, 0) : position]) + text[: start.start()]
    if not (script := cudnn_snippet.script_of(above, text[start.start() :], block)):
        return None
    return Entry(own[0].number, cudnn_snippet.read, script), last if block else position


def _verbose_fields(
    text: str, below: Iterator[tuple[int, Line]], template: Words
) -> tuple[Words | None, tuple[str, ...]]:
    """A line that lacks fields takes the lines below, if they end it as a verbose line ends.

    Also gives a note, where no time shows that the descriptor was meant to go on.
    """
    pieces = (line.text for _, line in islice(below, _MOST_PIECES))
    fields, whole = verbose.fields_of(text, template), True
    while fields is None and (piece := next(pieces, None)):
        spaced = verbose.NEW_WORD.match(piece) and text[-1:] not in ",_"
        text += " " * bool(spaced) + piece
        fields = verbose.fields_of(text, template)
        whole = not fields or verbose.is_untimed(text) or bool(verbose.TIMED.search(text))
    if fields and verbose.is_untimed(text):
        rest = takewhile(verbose.MORE_SIZES.fullmatch, (piece.strip() for piece in pieces))
        if more := "".join(rest):
            note = f"{more[:80]!r} below the line is read as the rest of its descriptor"
            return verbose.fields_of(text.rstrip() + more, template), (note,)
    return fields if whole else None, ()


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
        if program.adds_up:
            command = pasted.with_whole_numbers(command, program.adds_up)
        if program.is_command(command.words):
            yield Entry(line.number, program.read, command.words, command.notes), command.end


def entries(text: str) -> Iterator[Entry]:
    lines, template, taken = _lines(text), verbose.TEMPLATE, -1
    for position, line in enumerate(lines):
        if position <= taken or not _HINT.search(line.text.lower()):
            continue
        if len(parts := verbose.START.split(line.text)) > 1:
            for part in parts[1:]:  # Threads write into each other's lines.
                template = verbose.template_of(part) or template
                fields, notes = _verbose_fields(part, _below(lines, position), template)
                if fields != ():
                    yield Entry(line.number, verbose.read, fields, notes)
        elif call := cudnn.API_START.search(line.text):
            block = pasted.glued(_block(lines, position))
            yield Entry(line.number, cudnn.read_api, cudnn.api_fields(call[1], block))
        elif script := _script(lines, position):
            entry, taken = script
            yield entry
        elif cudnn.ERROR_START.search(line.text):
            block = pasted.glued(_block(lines, position))
            yield Entry(line.number, cudnn.read_error, cudnn.error_fields(block))
        else:
            for entry, end in _commands(lines, position):
                taken = end
                yield entry
