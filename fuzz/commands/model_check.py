"""`ulpfuzz model check`."""

from collections.abc import Sequence

from ulpfuzz.files.settings import Settings
from ulpfuzz.models.inputs import parse
from ulpfuzz.models.judging import Account
from ulpfuzz.models.layers import captured
from ulpfuzz.models.loading import name_of
from ulpfuzz.report.model import show_layers
from ulpfuzz.workers.starting import available

from .harness import Harness


def model_check(
    settings: Settings, model: str, inputs: Sequence[str] | None, name: str | None
) -> int:
    network, specs = name or name_of(model), [parse(text) for text in inputs or ()]
    harness, account = Harness(settings), Account()
    results, entries = harness.results, harness.known
    with (
        harness.working(),
        available(settings.backends, settings.limits) as started,
        captured(model, network, specs, settings.max_elements, settings.max_memory) as calls,
    ):
        # Unasked, naive stays out: it is never a finding, and a real layer takes it seconds.
        runners = [r for r in started if r.backend.accountable or settings.backends]
        loop = harness.loop(runners)
        for call in calls:
            if not (found := account.judge(call, runners, settings.max_ulp)):
                continue
            row = account.layers[-1]
            results.tally.count_case(next(iter(found.values())).case)
            for runner, own in found.items():
                results.tally.count_outcome(runner.backend.name, own.outcome)
                if not (own.failed and runner.backend.accountable):
                    continue
                # Only the entries of an op that fails here are worth replaying.
                results.expect([e for e in entries if e.op == row["op"]], lambda entry: True)
                entries = [e for e in entries if e.op != row["op"]]
                loop.recheck_known()
                if id := loop.triage[runner].take(own):
                    row["results"][runner.backend.name]["finding"] = id
                    results.notes[id].setdefault("layer", call.layer)
    results.extra["model"] = account.record(network)
    show_layers(harness.console, results.extra["model"], list(results.backends))
    return harness.finish()
