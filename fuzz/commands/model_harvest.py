"""`ulpfuzz model harvest`."""

import hashlib
import re
from collections.abc import Sequence

from ulpfuzz.files.corpus import write_beside
from ulpfuzz.files.settings import Settings
from ulpfuzz.models.inputs import parse
from ulpfuzz.models.judging import Account
from ulpfuzz.models.layers import captured, without_values
from ulpfuzz.models.loading import name_of
from ulpfuzz.report import terminal, words
from ulpfuzz.report.model import show_unjudged
from ulpfuzz.strategies.casefile import to_text

from .harness import CLEAN, INCOMPLETE, complain


def model_harvest(
    settings: Settings, model: str, inputs: Sequence[str] | None, name: str | None
) -> int:
    network, specs = name or name_of(model), [parse(text) for text in inputs or ()]
    account, configs = Account(), set()
    with captured(model, network, specs, settings.max_elements, settings.max_memory) as calls:
        out = settings.make_out()
        for call in calls:
            account.calls += 1
            if (case := call.case) is None:
                account.unjudged[call.name, call.reason] += 1
            elif case.config not in configs:
                configs.add(case.config)
                # Named after the config, so that harvesting again adds no copies.
                digest = hashlib.sha1(repr(case.config).encode()).hexdigest()[:8]
                stem = re.sub(r"[^\w-]", "_", f"{network}-{case.op}-{digest}", flags=re.ASCII)
                text = to_text(without_values(case), note=call.layer)
                write_beside(out / f"{stem}.json", text.encode())
    console, record = terminal.make_console(), account.record(network)
    calls_seen = f"{record['judged']} of {record['calls']} arithmetic calls"
    saved = f"Saved {words.count(len(configs), 'config')} in {out}, from {calls_seen}."
    terminal.say(console, saved + " Left out:" * bool(record["unjudged"]))
    show_unjudged(console, record["unjudged"])
    if not configs:
        complain("the model ran no op that ulpfuzz has")
    return CLEAN if configs else INCOMPLETE
