"""benchdnn command lines."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping

from ulpfuzz.strategies.errors import CaseError

from . import descriptors, onednn
from .memory import Memory
from .problems import Reading, Unrepresentable, Words, insist

MAX_PROBLEMS = 4096
"""How many problems the lists of values in one command may multiply to."""

_Options = tuple[tuple[str, Words], ...]
_DEFAULT_EPS = 1 / 16
_WEIGHTED = ("dt", "stag", "wtag", "dtag", "strides", "bia-dt")
_OPTIONS = {
    "conv": (*_WEIGHTED, "dir", "mb", "alg"),
    "deconv": (*_WEIGHTED, "dir", "mb", "alg"),
    "ip": (*_WEIGHTED, "dir", "mb"),
    "matmul": (*_WEIGHTED, "bia_mask"),
    "bnorm": ("dir", "dt", "tag", "flags", "mb"),
    "pool": ("dir", "dt", "tag", "alg", "mb"),
    "eltwise": ("dir", "dt", "tag", "alg", "alpha", "beta"),
    "softmax": ("dir", "dt", "sdt", "ddt", "tag", "stag", "dtag", "alg", "axis"),
    "binary": ("sdt", "ddt", "stag", "dtag", "alg"),
}
_SYNONYMS = {"cfg": "dt", "bia_dt": "bia-dt"}
_HARMLESS = {
    *("mode", "mode-modifier", "engine", "verbose", "canonical", "summary", "perf-template"),
    *("impl", "skip-impl", "global-impl", "global-skip-impl", "cpu-isa-hints", "inplace"),
    *("max-ms-per-prb", "fix-times-per-prb", "repeats-per-prb", "cold-cache", "num-streams"),
    *("execution-mode", "memory-kind", "stream-kind", "ctx-init", "ctx-exe", "mem-check"),
    *("fast-ref", "fast-ref-gpu", "attr-same-pd-check", "check-ref-impl", "allow-enum-tags-only"),
    *("attr-scratchpad", "runtime_dims_masks", "check-alg", "debug-check-ws"),
}
"""They choose how a problem is run or checked, and not what it is."""
_DIRECTIONS = ("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB", "BWD_DW")
_TIMINGS = re.compile(r"(,[-+.\de]+){1,20}$")
"""What follows the descriptor in a line of a performance report."""


def is_command(words: Words) -> bool:
    """Whether the words after "benchdnn" are arguments, and not the rest of a sentence."""
    return bool(words) and words[0] != "--help" and (words[0][0] == "-" or fits("", words[0]))


def fits(previous: str, word: str) -> bool:
    """Whether `word` is a whole option or descriptor, and can follow `previous`."""
    if word.startswith("--"):
        return "=" in word or word[2:].lower() in (*_OPTIONS, "reset")
    if previous[:1].isdigit() and word[:1].isdigit() and previous.count(":") != word.count(":"):
        return False  # One driver's descriptors hold the same number of shapes.
    return bool(re.fullmatch(r"-v\d+", word) or descriptors.WHOLE.fullmatch(word))


def _tensors(driver: str, options: Mapping[str, str], direction: str) -> dict[str, Memory]:
    """Each option gives one value for all of its tensors, or one each, joined by colons."""
    weighted = "wtag" in _OPTIONS[driver]
    sources = ("src", "wei") if weighted or driver == "binary" else ("src",)
    roles = (*sources, "dst")
    spread = {
        "dtype": {"dt": roles, "sdt": sources, "ddt": ("dst",)},
        "tag": {"tag": roles, "stag": sources[: 2 - weighted], "wtag": ("wei",), "dtag": ("dst",)},
        "strides": {"strides": roles},
    }
    found: dict[str, dict[str, str]] = {role: {"dtype": "f32"} for role in roles}
    for field, names in spread.items():
        for name in (name for name in names if options.get(name)):
            values, owners = options[name].split(":"), names[name]
            if field == "dtype":  # --cfg runs them together, as in bf16bf16f32.
                values = re.split(r":|(?<=\d)(?=(?:bf|[fsu])\d)", options[name].lower())
            values *= len(owners) if len(values) == 1 and field != "strides" else 1
            insist(len(values) == len(owners), f"--{name} needs a value for {':'.join(owners)}")
            for role, value in zip(owners, values, strict=True):
                found[role][field] = value
    tensors = {role: Memory(**fields) for role, fields in found.items()}
    bias = options.get("bia-dt", "undef").lower()
    if bias not in ("", "undef"):
        tensors["bia"] = Memory(bias)
    elif weighted and direction.endswith("B"):
        tensors["bia"] = Memory("f32")
    return tensors


def _problem(driver: str, options: Mapping[str, str], descriptor: str) -> Reading:
    default = "FWD_B" if driver in ("conv", "deconv", "ip") else "FWD_D"
    direction = options.get("dir", "").upper() or default
    insist(direction in _DIRECTIONS, f"--dir={direction} is not one of {', '.join(_DIRECTIONS)}")
    primitive = onednn.Primitive(
        driver,
        _TIMINGS.sub("", descriptor),
        _tensors(driver, options, direction),
        direction.startswith("BWD"),
        {**options, "eps": str(_DEFAULT_EPS)},
    )
    reading = onednn.read(primitive)
    if reading.case.op == "relu" and "alpha" not in options:
        return reading.noting("the line has no --alpha, and the case has a slope of 0")
    return reading


def _problems(words: Words) -> Iterator[tuple[str, _Options, str]]:
    """Each descriptor, with the driver and the options in force. The driver may be unnamed."""
    driver, unused = "", ""
    options: dict[str, Words] = {}
    for word in words:
        name, equals, value = word.removeprefix("--").partition("=")
        name = _SYNONYMS.get(name.lower(), name.lower())
        if not word.startswith("-"):
            unused = ""
            yield driver, tuple(options.items()), word
        elif name in _OPTIONS or name == "reset":
            insist(driver or not options or name == "reset", f"{unused} comes before {word}")
            driver, options = name if name in _OPTIONS else driver, {}
        elif name not in _HARMLESS and not re.fullmatch(r"-v\d*", word):
            drivers = ", ".join(f"--{known}" for known in _OPTIONS)
            insist(equals, f"{word[:40]} has no equivalent in a case; the drivers are {drivers}")
            known = name in _OPTIONS[driver or "conv"] or name.startswith("attr-")
            insist(known, f"{word[:80]} has no equivalent in a case")
            options[name], unused = tuple(value.split(",")), word
    insist(not unused, f"the line has no problem descriptor after {unused[:80]}")


def read(words: Words) -> Iterator[Reading | Unrepresentable | CaseError]:
    """An option holds for the descriptors after it, and a list of values means each in turn.

    A problem that is refused yields the reason, so that the others are still read.
    """
    listed = dict.fromkeys(_problems(words))
    insist(listed, "the line has no problem descriptor")
    counts = [math.prod(len(values) for _, values in options) for _, options, _ in listed]
    total = sum(count for count in counts if count > 1)
    insist(total <= MAX_PROBLEMS, f"the lists give more than {MAX_PROBLEMS} problems")
    for driver, options, descriptor in listed:
        notes = [] if driver else ["the line names no driver, and is read as --conv"]
        for values in itertools.product(*dict(options).values()):
            try:
                chosen = dict(zip(dict(options), values, strict=True))
                yield _problem(driver or "conv", chosen, descriptor).noting(*notes)
            except (Unrepresentable, CaseError) as error:
                yield error
