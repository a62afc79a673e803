"""Naming the cause of a failure by experiment. A wrong cause is worse than none."""

from dataclasses import dataclass

import numpy as np

from ulpfuzz.checking import Failure
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.runner import Runner

from . import formats, memory, specials, substitutions, sums, tail
from .cause import Cause, Experiment, Severity
from .evident import EVIDENT, evident
from .trial import Trial

HIGH, MEDIUM, LOW = Severity
_SMALL, _LARGE = 1 << 18, 1 << 23
"""The most work on which the costly experiments run, and on which any does."""

_TABLE = (
    Experiment("ignored_strides", substitutions.ignored_strides, HIGH),
    Experiment("unwritten_output", memory.unwritten_output, HIGH),
    Experiment("skipped_rounding", formats.skipped_rounding, MEDIUM, precision=True),
    Experiment("sequential_sum", sums.sequential_sum, LOW, precision=True),
    Experiment("flushed_subnormals", formats.flushed_subnormals, LOW, precision=True),
    Experiment("clamped_infinity", specials.clamped_infinity, MEDIUM),
    Experiment("lost_nan", specials.lost_nan, MEDIUM),
    Experiment("leaked_nan", specials.leaked_nan, MEDIUM),
    Experiment("ignored_parameter", substitutions.ignored_parameter, HIGH, costly=True),
    Experiment(
        "narrow_operands",
        substitutions.narrow_operands,
        MEDIUM,
        precision=True,
        costly=True,
        typical=True,
    ),
    Experiment("integers_as_floats", formats.integers_as_floats, MEDIUM, precision=True),
    Experiment("narrow_accumulator", sums.narrow_accumulator, HIGH, precision=True, typical=True),
    Experiment("dropped_tail", tail.dropped_tail, HIGH, costly=True),
    Experiment("rounded_output", formats.rounded_output, MEDIUM),
    Experiment(
        "narrow_intermediates", formats.narrow_intermediates, LOW, precision=True, typical=True
    ),
    Experiment("one_pass_variance", sums.one_pass_variance, HIGH),
    Experiment("unshifted_exponential", formats.unshifted_exponential, HIGH),
    Experiment("intermediate_overflow", formats.intermediate_overflow, MEDIUM, precision=True),
    Experiment("float32_in_float64", formats.float32_in_float64, MEDIUM, precision=True),
    Experiment("cancellation", formats.cancellation, LOW, precision=True),
)
"""In the order in which they are tried: an exact prediction comes before a mere bound."""
EXPERIMENTS = {experiment.name: experiment for experiment in _TABLE}
STATE = Cause(
    "state_between_calls",
    "The kernel keeps state: the same call is right in a process that has made no other.",
)
NAMES = tuple(dict.fromkeys((STATE.name, *EXPERIMENTS, *EVIDENT)))
SEVERITIES = dict.fromkeys(NAMES, HIGH) | {own.name: own.severity for own in _TABLE}
SEVERITIES |= {"sign_of_zero": LOW, "later_tie": LOW, "biased_rounding": MEDIUM}
SHARED = {own.name for own in _TABLE if own.precision} | {
    "sign_of_zero",
    "later_tie",
    "biased_rounding",
}
"""The causes of precision: ways of computing that a backend shares across its ops."""


def vaguer(a: Cause | None, b: Cause) -> bool:
    """Whether `a` says less than `b`, so that a failure which fits both is put down to `b`."""
    return a is None or NAMES.index(a.name) > NAMES.index(b.name)


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause | None = None
    tried: tuple[tuple[str, str], ...] = ()
    """Each experiment, and what came of it."""


def _trial(runner: Runner, failure: Failure) -> Trial | None:
    """None where no experiment applies, as to a crash or to a failure that comes and goes."""
    case = failure.case
    applies = case.work <= _LARGE and case.repeats == 1 and case.operands
    trial = Trial.of(runner, failure) if applies else None
    return trial if trial and trial.fails else None


@np.errstate(all="ignore")
def diagnose(runner: Runner, failure: Failure, first: str = "") -> Diagnosis:
    """Try the experiments in turn, starting with the one named `first`."""
    if failure.case.after:
        return Diagnosis(STATE, ((STATE.name, "holds"),))
    if cause := evident(failure.comparison):
        return Diagnosis(cause, ((cause.name, "holds"),))
    if (trial := _trial(runner, failure)) is None:
        return Diagnosis()
    tried = []
    for experiment in sorted(_TABLE, key=lambda experiment: experiment.name != first):
        if trial.together and not experiment.typical:
            continue
        if experiment.costly and failure.case.work > _SMALL and not trial.together:
            tried.append((experiment.name, "not tried on a case this large"))
            continue
        result = "does not fit"
        # Any other verdict becomes `wrong` as the case shrinks, if a tail is the cause.
        waits = experiment.name == "dropped_tail" and failure.kind != Verdict.WRONG
        for hypothesis in () if waits else experiment.fits(trial):
            if found := hypothesis.confirm():
                evidence, example = (found, None) if isinstance(found, str) else found
                cause = Cause(experiment.name, evidence, hypothesis.subject, example)
                return Diagnosis(cause, (*tried, (experiment.name, "holds")))
            result = "fits this case, but its prediction for others fails"
        tried.append((experiment.name, result))
    return Diagnosis(None, tuple(tried))


@np.errstate(all="ignore")
def fits(runner: Runner, failure: Failure, cause: Cause) -> bool:
    """Whether a cause that is established for this op would give this failure too."""
    if cause.name == STATE.name:
        return bool(failure.case.after)
    if own := evident(failure.comparison):
        return own.key == cause.key
    experiment = EXPERIMENTS.get(cause.name)
    if experiment is None or (trial := _trial(runner, failure)) is None:
        return False
    if trial.together and not experiment.typical:
        return False
    return any(hypothesis.subject == cause.subject for hypothesis in experiment.fits(trial))
