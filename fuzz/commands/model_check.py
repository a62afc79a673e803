"""`ulpfuzz model check`."""

from collections.abc import Sequence

from ulpfuzz.campaign.results import Hits
from ulpfuzz.files.settings import Settings
from ulpfuzz.models.findings import finding_of
from ulpfuzz.models.inputs import parse
from ulpfuzz.models.judging import THE_MODEL, Account, explains
from ulpfuzz.models.layers import captured
from ulpfuzz.models.loading import name_of
from ulpfuzz.report.model import show_layers
from ulpfuzz.workers.starting import available

from .harness import Harness


def model_check(
    settings: Settings,
    model: str,
    inputs: Sequence[str] | None,
    name: str | None,
    allow_unjudged: Sequence[str] | None,
) -> int:
    network, specs = name or name_of(model), [parse(text) for text in inputs or ()]
    harness, account = Harness(settings), Account()
    results, entries = harness.results, harness.known
    arguments = [model, *(f"--input={text}" for text in inputs or ())]
    arguments += [f"--max-ulp={settings.max_ulp}"] if settings.max_ulp is not None else []
    with (
        harness.working(),
        available(settings.backends, settings.limits) as started,
        captured(model, network, specs, settings.max_elements, settings.max_memory) as calls,
    ):
        # Unasked, naive stays out: it is never a finding, and a real layer takes it seconds.
        runners = [r for r in started if r.backend.accountable or settings.backends]
        direct = harness.direct(runners)
        for call in calls:
            if not (judged := account.judge(call, runners, settings.max_ulp)):
                continue
            (real, found), row = judged, account.layers[-1]
            results.tally.count_case(real.case)
            for runner, own in found.items():
                results.tally.count_outcome(runner.backend.name, own.outcome)
            failed = {r: own for r, own in found.items() if own.failed and r.backend.accountable}
            if failed or real.failed:
                # Only the entries of an op that fails here are worth replaying.
                names = [THE_MODEL, *results.backends]
                near = [e for e in entries if any(e.reaches(name, row["op"]) for name in names)]
                results.expect(near, lambda entry: True)
                entries = [entry for entry in entries if entry.id not in results.entries]
                direct.recheck()
            ids = {r.backend.name: direct.take(r, own) for r, own in failed.items()}
            if real.failed:
                alike = (ids[r.backend.name] for r, own in failed.items() if explains(own, real))
                if (shared := next(filter(None, alike), None)) is None:
                    shared = results.file(finding_of(call, real, network, arguments))
                    results.count(shared, Hits.of(real))
                ids[THE_MODEL] = shared
            for backend, id in ids.items():
                if id:
                    row["results"][backend]["finding"] = id
                    results.rows[id].facts.setdefault("layer", call.layer)
    results.extra["model"] = account.record(network)
    show_layers(harness.console, results.extra["model"], [THE_MODEL, *results.backends])
    return harness.finish(left=account.gaps(allow_unjudged or ()))
