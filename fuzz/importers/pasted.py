"""Undoing what terminals, editors and web pages do to a log: the lines, and a command's words."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import combinations, pairwise
from typing import NamedTuple

from .problems import Words

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\u200b-\u200d\u2060\ufeff\xad]")
_DASHES = "\u2010-\u2015\u2212"
_LONG_DASH = re.compile(rf"(?<![\w-])(?:[{_DASHES}][{_DASHES}-]?|-[{_DASHES}])(?=[A-Za-z]{{2}})")
"""What an editor makes of the two hyphens before a long flag."""
_DASH = re.compile(rf"[{_DASHES}](?=\S)")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_MARGIN = re.compile(
    r"(?:\[?\d{4}-\d\d-\d\dT[\d:.]+Z?\]? )?(?:\[rank\d+\]: )?(?:\s*(?:>+|#)(?: |$))*"
)
"""A CI's time stamp, a process's rank, marks of a quotation or comment, and a second prompt."""
_CONTINUED = re.compile(r"(?:\\|\s[`^])$")
_END_OF_COMMAND = re.compile(rf"\s(?:[#{_DASHES}]\s|\d?>)|[|;`]|\*\*|</|(?<![-\\])&")
_ITEM = re.compile(r"""'[^']{0,300}+'|"[^"]{0,300}+"|[\w.+-]++(?:\(\w*\))?""")
_LIST = re.compile(
    rf"""[\[(]\s*+(?=(?:[\w.]++,\s*+)?['"])"""
    rf"(?P<items>(?:{_ITEM.pattern})(?:\s*+,\s*+(?:{_ITEM.pattern}))++)(?P<end>[\s,]*+[\])])?"
)
"""A command's words as Python or JSON writes them. The first may be a variable."""
_FLAG = re.compile(r"-[A-Za-z!@#$%^&_~]|--[A-Za-z][\w-]*(=.*)?")
_MOST_BREAKS = 8
"""Every choice among a command's doubtful line breaks is tried."""


class Line(NamedTuple):
    number: int
    text: str


class Command(NamedTuple):
    words: Words
    end: int
    """The position of its last line."""
    notes: tuple[str, ...]
    breaks: tuple[int, ...]
    """The positions of the words that start a line, and might be the rest of the word before."""


def _plain(text: str) -> str:
    text = _INVISIBLE.sub("", text)
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text).translate(_QUOTES)
    return _DASH.sub("-", _LONG_DASH.sub("--", text))


def _as_command(found: re.Match[str]) -> str:
    """A list's words as a shell takes them, on its first line. The later lines stay, blank."""
    items = (re.sub(r"\r?\n", "", item) for item in _ITEM.findall(found["items"]))
    words = " ".join(item.strip("'\"") for item in items)
    return f" {words}{' ;' if found['end'] else ''}" + "\n" * found[0].count("\n")


def lines_of(text: str) -> Iterator[Line]:
    """The lines that are not blank. Those that a shell would join are joined."""
    text = "\n".join(_MARGIN.sub("", line, count=1) for line in _plain(text).split("\n"))
    first, pieces = 0, list[str]()
    for number, line in enumerate(_LIST.sub(_as_command, text).split("\n"), 1):
        if not line.strip():
            continue
        first = first if pieces else number
        if _CONTINUED.search(line.rstrip()[-2:]):
            pieces.append(line.rstrip()[:-1])
        else:
            yield Line(first, " ".join([*pieces, line]))
            pieces = []
    if pieces:
        yield Line(first, " ".join(pieces))


def glued(lines: Iterable[Line]) -> str:
    """The lines with nothing between them, which mends every word that was broken."""
    return "".join(line.text.strip() for line in lines)


@lru_cache(maxsize=1024)  # Each line is also tried as the rest of the one above.
def _words(text: str) -> tuple[Words, bool]:
    """The words of the command that `text` starts with, and whether it may go on below."""
    command, *rest = _END_OF_COMMAND.split(text, maxsplit=1)
    words = [word.replace("\\", "").strip("'\"") for word in command.split()]
    return tuple(filter(None, words)), not rest


def _joint(
    words: list[str], more: Words, touching: bool, fits: Callable[[str, str], bool]
) -> str | None:
    """What a line break took the place of: a space, nothing, or None if `more` is other text."""
    before, last = ["", "", *words[-2:]][-2:]
    first, flag = more[0], _FLAG.fullmatch(more[0])
    follows = bool(flag) or fits(last, first)
    if touching and fits(before, last + first) and not (follows and fits(before, last)):
        joint, first = "", last + first
    elif follows:
        joint = " "
    else:
        return None
    goes_on = flag or len(more) == 1 or more[1].startswith("-") or fits(first, more[1])
    return joint if goes_on else None


def command_of(
    text: str,
    below: Iterator[tuple[int, Line]],
    at: tuple[int, Line],
    fits: Callable[[str, str], bool],
    another: re.Pattern[str],
) -> Command:
    """The command that `text` starts with, and the lines `below` that it was wrapped onto.

    A terminal breaks a line anywhere, and an editor at a space. The driver's `fits`, which says
    whether a word is whole and can follow another, tells which happened. A line that starts
    with `another` is a command of its own, unless this one is waiting for more.
    """
    first, is_open = _words(text)
    words = list(first)
    end, previous, notes, breaks = at[0], at[1], [], []
    for position, line in below if is_open else ():
        if words and not words[-1].startswith("-") and another.match(line.text.lstrip()):
            break
        more, is_open = _words(line.text)
        adjacent = line.number == previous.number + 1
        padded = previous.text[-1].isspace() or line.text[0].isspace()
        # A copy may pad its lines with spaces. Then only more arguments show a broken word.
        touching = adjacent and (not padded or len(more) > 1)
        joint = _joint(words, more, touching and bool(words), fits) if more else None
        if joint is None:
            if any(_FLAG.fullmatch(a) and fits("-", a) and fits(a, b) for a, b in pairwise(more)):
                notes.append(f"line {line.number} has more flags, which are not read")
            break
        if not joint:
            notes.append(
                f"{words[-1]!r} and {more[0]!r} of line {line.number} are read as one word"
            )
            more = (words.pop() + more[0], *more[1:])
        elif touching and words and words[-1].isdecimal() and more[0][0].isdecimal():
            breaks.append(len(words))
        words += more
        end, previous = position, line
        if not is_open:
            break
    if words:  # A sentence may end with the command.
        words[-1] = words[-1].rstrip(".,)*'\"") or words[-1]
    return Command(tuple(words), end, tuple(notes), tuple(breaks))


def with_whole_numbers(command: Command, adds_up: Callable[[Words], bool]) -> Command:
    """In a list of numbers, only its length shows whether a line broke inside one of them.

    The halves are joined if that is the only way in which the lists `add_up`.
    """
    if not 0 < len(command.breaks) <= _MOST_BREAKS or adds_up(command.words):
        return command
    mended = []
    for count in range(1, len(command.breaks) + 1):
        for chosen in combinations(reversed(command.breaks), count):
            words, notes = list(command.words), list(command.notes)
            for at in chosen:
                notes.append(f"{words[at - 1]!r} and {words[at]!r} are read as one number")
                words[at - 1 : at + 1] = [words[at - 1] + words[at]]
            if adds_up(tuple(words)):
                mended.append(Command(tuple(words), command.end, tuple(notes), ()))
    return mended[0] if len(mended) == 1 else command
