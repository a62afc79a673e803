"""Where a searcher's time goes, by sampling its stack."""

import signal
import time
from collections import Counter
from types import FrameType

from ulpfuzz.campaign.local import run_inline
from ulpfuzz.campaign.manager import Manager
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.store import Store
from ulpfuzz.report.markdown import table

from .campaign import expecting
from .scope import DTYPES, EAGER, LARGEST, OPS

_SECONDS, _INTERVAL = 120, 0.005
_PLACES = {
    "start-up": {"available", "_load_for"},
    "rechecking": {"recheck"},
    "examining": {"_diagnosed", "_examined", "_in_context"},
    "signatures, and the manager": {"sight", "take", "hand_out"},
    "the reference": {"evaluate"},
    "drawing": {"batches", "_more", "echoes"},
    "workers, and messages to them": {"send", "receive"},
    "writing programs and inputs": {"execute_batch"},
    "judging": {"outcomes_of", "judged"},
}
"""A sample counts for the first of these that has a function on the stack."""


def _sampled(plan: Plan, known: list[str]) -> Counter[str]:
    spent: Counter[str] = Counter()
    results, last = expecting(plan, known), time.monotonic()

    def sample(number: int, frame: FrameType | None) -> None:
        nonlocal last
        names = set()
        while frame:
            names.add(frame.f_code.co_name)
            frame = frame.f_back
        place = next((place for place, own in _PLACES.items() if own & names), "the rest")
        spent[place] += (now := time.monotonic()) - last
        last = now

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL, _INTERVAL)
    run_inline(Manager(plan, results, Store(None)))
    signal.setitimer(signal.ITIMER_REAL, 0)
    return spent


def profile() -> str:
    """Where the time goes

    The stack of one searching process is sampled for two minutes.
    """
    runs = {
        "Six ops, with the shipped list": _sampled(
            Plan(1, time.monotonic() + _SECONDS, None, OPS, DTYPES, EAGER, largest=LARGEST),
            ["shipped"],
        ),
        "A default run": _sampled(Plan(1, time.monotonic() + _SECONDS), []),
    }
    rows = [
        [place, *(f"{spent[place] / spent.total():.0%}" for spent in runs.values())]
        for place in (*_PLACES, "the rest")
    ]
    return table(["", *runs], rows)
