"""`ulpfuzz import`."""

import hashlib
import sys
from pathlib import Path

from ulpfuzz.files.corpus import write_beside
from ulpfuzz.files.settings import Settings
from ulpfuzz.importers.log import read_log
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.casefile import to_text
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import decode

from .harness import BAD_INPUT, CLEAN, complain


def import_log(settings: Settings, log: str) -> int:
    try:
        raw = sys.stdin.buffer.read() if log == "-" else Path(log).read_bytes()
    except OSError as error:
        raise UsageError(f"{log}: cannot be read: {error.strerror}") from None
    found = read_log(decode(raw, errors="replace"), settings.max_elements)
    if not found.cases and not found.refused:
        kinds = "MIOpenDriver, benchdnn or oneDNN verbose line, and no cuDNN convolution"
        raise UsageError(f"{log}: found no {kinds}")
    console = terminal.make_console()
    for case, number in found.cases.items():
        text = to_text(case).encode()
        name = f"{case.op}-{hashlib.sha1(text).hexdigest()[:8]}.json"
        path = write_beside(settings.make_out() / name, text)
        terminal.say(
            console,
            f"{path}: line {number}: {words.call(case)} on {words.tensor(case.inputs['input'])}",
        )
    for number, note in found.notes:
        print(f"note: {words.printable(f'{log}: line {number}: {note}', 1000)}", file=sys.stderr)
    for refusal in found.refused:
        first, *later = refusal.lines
        repeats = f" (repeated {len(later)} more times, from line {later[0]})" if later else ""
        for reason in refusal.reasons:
            complain(f"{log}: line {first}: {reason}{repeats}")
    refused = {number for refusal in found.refused for number in refusal.lines}
    terminal.say(console, f"{len(found.cases)} cases; {len(refused)} lines could not be imported")
    return BAD_INPUT if found.refused else CLEAN
