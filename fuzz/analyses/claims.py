"""What a backend claims to compute, and how much of that its results prove."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ulpfuzz.backends.base import Unsupported
from ulpfuzz.checking import Outcome
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Runner


class Claim(NamedTuple):
    family: str
    backward: bool

    def __str__(self) -> str:
        return f"{self.family} {'backward' if self.backward else 'forward'}"


@dataclass(frozen=True)
class Proof:
    """What some cases showed of one backend."""

    proven: Sequence[Claim]
    unproven: Sequence[Claim]
    failures: Sequence[str]


def _offered(runner: Runner, case: Case) -> Iterator[Claim]:
    for route in runner.routes(case):
        with suppress(Unsupported):
            for program in runner.backend.programs(case, route, runner.description):
                yield Claim(case.spec.family, False)
                yield Claim(case.spec.family, "grad_output" in program.arguments)


def _passed(outcome: Outcome) -> Iterator[Claim]:
    """An outcome has only the outputs that the backend's own library computed."""
    for name, comparison in outcome.comparisons.items():
        if comparison.verdict.within_budget:
            yield Claim(outcome.case.spec.family, name.startswith("grad_"))


def proof_of(runner: Runner, outcomes: Sequence[Outcome]) -> Proof:
    """A backend claims each family and direction for which it writes a program."""
    proven = {claim for outcome in outcomes for claim in _passed(outcome)}
    failed = [outcome for outcome in outcomes if outcome.verdict.failed]
    owed = {claim for outcome in outcomes for claim in _offered(runner, outcome.case)}
    owed = {claim for claim in owed if runner.backend.owes(*claim)}
    # A family that fails is reported once, as a failure.
    explained = {outcome.case.spec.family for outcome in failed}
    unproven = [claim for claim in owed - proven if claim.family not in explained]
    return Proof(
        sorted(proven),
        sorted(unproven),
        [f"{own.case.op} {own.case.dtype} {own.output}: {own.verdict}" for own in failed],
    )
