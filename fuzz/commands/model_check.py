"""`ulpfuzz model check`."""

from collections.abc import Sequence

from ulpfuzz.campaign.results import Ledger
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.known import recheck
from ulpfuzz.findings.triage import Investigator
from ulpfuzz.models.inputs import parse
from ulpfuzz.models.judging import Account
from ulpfuzz.models.layers import captured
from ulpfuzz.models.loading import name_of
from ulpfuzz.report import terminal
from ulpfuzz.report.model import show_layers
from ulpfuzz.workers.starting import available

from .harness import close


def model_check(
    settings: Settings, model: str, inputs: Sequence[str] | None, name: str | None
) -> int:
    network, specs = name or name_of(model), [parse(text) for text in inputs or ()]
    entries = load_known(settings.known, settings.max_elements)
    console, account = terminal.make_console(), Account()
    with (
        available(settings.backends, settings.limits) as started,
        captured(model, network, specs, settings.max_elements, settings.max_memory) as calls,
    ):
        # Unasked, naive stays out: it is never a finding, and a real layer takes it seconds.
        runners = [r for r in started if r.backend.accountable or settings.backends]
        ledger = Ledger(settings.make_out(), fail_on=settings.fail_on)
        ledger.introduce({runner.backend.name: runner.description.version for runner in runners})
        investigators = {r: Investigator(r, ledger, settings.max_ulp, runners) for r in runners}
        try:
            for call in calls:
                if not (found := account.judge(call, runners, settings.max_ulp)):
                    continue
                row = account.layers[-1]
                ledger.tally.count_case(next(iter(found.values())).case)
                for runner, own in found.items():
                    ledger.tally.count_outcome(runner.backend.name, own.outcome)
                    if not (own.kind.failed and runner.backend.accountable):
                        continue
                    # Only the entries of an op that fails here are worth replaying.
                    ledger.expect([e for e in entries if e.op == row["op"]], lambda entry: True)
                    entries = [e for e in entries if e.op != row["op"]]
                    while entry := ledger.next_entry(ledger.versions):
                        ledger.settle(entry.id, recheck(entry, runners, settings.max_ulp))
                    if id := investigators[runner].triage(own):
                        row["results"][runner.backend.name]["finding"] = id
                        ledger.note(id, "layer", call.layer)
        except KeyboardInterrupt:
            ledger.stopping = True
    ledger.header["model"] = account.record(network)
    show_layers(console, ledger.header["model"], list(ledger.versions))
    return close(console, ledger, settings)
