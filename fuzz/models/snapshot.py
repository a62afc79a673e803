"""Recording what a model computes on generated weights, and verifying that it still does."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ulpfuzz.backends.network import Arrays, Network, Slot
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.errors import UsageError

from .digest import Change, Digest, Expectation, digest
from .inputs import Input, arrays, bind
from .snapshotfile import Pass, Snapshot
from .weights import Weight, first_guess, jitter_of, jittered, scaled, unscaled

LEVELS = (2.0, 1 / 32)
"""Strong activations reach where functions saturate. Beside faint ones, an epsilon counts."""
_PROBES = 4
_LAYER_SAMPLES, _OUTPUT_SAMPLES = 2, 8
REAL_PARTS_ONLY = "the snapshot holds no imaginary parts; record it again to have them compared"


@dataclass(frozen=True)
class _Run:
    layers: dict[str, Digest]
    outputs: dict[str, Digest]
    whole: frozenset[str] = field(compare=False)
    """The outputs that hold integers."""
    has_complex: bool = field(compare=False)

    def first(self, condition: Callable[[str, Digest], object], lasting: bool = False) -> str:
        """Where a condition first holds; if `lasting`, from which layer on it always does."""
        holds = [name if condition(name, own) else "" for name, own in self.layers.items()]
        start = max((i + 1 for i, name in enumerate(holds) if lasting and not name), default=0)
        name = next(filter(None, holds[start:]), "")
        return f"from layer {name} on" if name else "after the last layer"


def _run(network: Network, inputs: Arrays, imaginary_parts: bool = True) -> _Run:
    seen: list[tuple[str, Digest]] = []
    kinds = set()

    def digested(values: Array) -> Digest:
        kinds.add(values.dtype.kind)
        if values.dtype.kind != "c":
            return digest(values)
        # The parts share one tolerance, since one of them may be nothing but rounding.
        return digest(np.stack([values.real, values.imag], -1) if imaginary_parts else values.real)

    outputs = network.run(inputs, lambda name, values: seen.append((name, digested(values))))
    calls, layers = Counter(name for name, _ in seen), {}
    done: Counter[str] = Counter()
    for name, own in seen:
        # With the count in its name, a layer that is called less often is not matched amiss.
        done[name] += 1
        layers[name + f" ({done[name]} of {calls[name]})" * (calls[name] > 1)] = own
    whole = frozenset(name for name, values in outputs.items() if values.dtype.kind in "iub")
    digests = {name: digested(values) for name, values in outputs.items()}
    return _Run(layers, digests, whole, "c" in kinds)


def _filled(
    slots: Mapping[str, Slot], base: Arrays, weights: Mapping[str, Weight], number: int
) -> dict[str, Array]:
    return {
        name: scaled(base[name], weights[name].powers[number], slot.dtype)
        for name, slot in slots.items()
    }


def _refuse_unless_repeated(run: _Run, again: _Run) -> None:
    if run.outputs != again.outputs:
        where = run.first(lambda name, own: again.layers.get(name) != own)
        raise UsageError(f"not recorded: the output differs from run to run, {where}")


def _refuse_unless_telling(run: _Run, on_other_inputs: _Run) -> None:
    if not run.outputs:
        raise UsageError("not recorded: the output is empty: it holds no tensor")
    for name, own in run.outputs.items():
        if 0 in own.shape:
            raise UsageError(
                f"not recorded: {name} is empty, {run.first(lambda _, d: 0 in d.shape, True)}"
            )
        if not own.finite:
            raise UsageError(
                f"not recorded: {name} is not finite, {run.first(lambda _, d: not d.finite)}"
            )
        if own.constant and name not in run.whole:
            raise UsageError(
                f"not recorded: {name} is constant, {run.first(lambda _, d: d.constant, True)}"
            )
    if run.outputs == on_other_inputs.outputs:
        where = run.first(lambda name, own: on_other_inputs.layers.get(name) == own, True)
        raise UsageError(f"not recorded: the output is constant: it ignores the input, {where}")


def _expected(
    base: Mapping[str, Digest], probes: Sequence[Mapping[str, Digest]], jitter: float, kept: int
) -> dict[str, Expectation]:
    """Of the tensors that every run had."""
    names = [name for name in base if all(name in probe for probe in probes)]
    return {n: Expectation.of(base[n], [probe[n] for probe in probes], jitter, kept) for n in names}


def record(build: Callable[[], Network], given: Sequence[Input]) -> Snapshot:
    network = build()
    specs = bind(given, network)
    if any(one.file for one in specs):
        raise UsageError("--input: a snapshot generates its inputs, so give a shape, not a file")
    slots = network.slots(arrays(specs))
    weights = {name: first_guess(slot, LEVELS) for name, slot in slots.items()}
    base = {name: unscaled(name, weight) for name, weight in weights.items()}
    jitter = jitter_of({slot.dtype for slot in slots.values()} | {one.dtype for one in specs})
    passes = []
    for number, level in enumerate(LEVELS):
        inputs = arrays(specs, level)
        network.load(_filled(slots, base, weights, number))
        for name, step in network.calibrate(inputs, level).items():
            powers = (p + step * (n == number) for n, p in enumerate(weights[name].powers))
            weights[name] = replace(weights[name], powers=tuple(powers))
        network.load(values := _filled(slots, base, weights, number))
        run = _run(network, inputs)
        if not number:
            _refuse_unless_repeated(run, _run(network, inputs))
            _refuse_unless_telling(run, _run(network, arrays(specs, level, "other input")))
            # It may hold random numbers that are neither weights nor buffers.
            (network := build()).slots(inputs)
            network.load(values)
            _refuse_unless_repeated(run, _run(network, inputs))
        probes = []
        for probe in range(_PROBES):
            network.load(jittered(values, jitter, probe))
            probes.append(_run(network, jittered(inputs, jitter, probe)))
        layers = _expected(run.layers, [p.layers for p in probes], jitter, _LAYER_SAMPLES)
        passes.append(
            Pass(
                level,
                layers,
                _expected(run.outputs, [p.outputs for p in probes], jitter, _OUTPUT_SAMPLES),
            )
        )
    return Snapshot(network.version, tuple(specs), weights, tuple(passes))


@dataclass
class Verification:
    version: str
    changes: list[str] = field(default_factory=list)
    """Empty if the model is as it was. The first names the first layer that moved."""
    notes: list[str] = field(default_factory=list)
    layers: int = 0


def _former_names(slots: Mapping[str, Slot], weights: Mapping[str, Weight]) -> dict[str, str]:
    """A new name takes the place of the first one that is gone and had its shape and role."""
    gone, former = [name for name in weights if name not in slots], {}
    for name, slot in slots.items():
        alike = (k for k in gone if (weights[k].shape, weights[k].role) == (slot.shape, slot.role))
        if name not in weights and (old := next(alike, None)):
            gone.remove(old)
            former[name] = old
    return former


def _compare(
    expected: Pass, run: _Run, renamed: Mapping[str, str]
) -> tuple[list[str], list[str], int]:
    """The changes, the notes, and how many layers were compared."""
    layers = {
        name: (expected.layers[old], own)
        for name, own in run.layers.items()
        if (old := renamed.get(name, name)) in expected.layers
    }
    moved = {name: change for name, (e, own) in layers.items() if (change := e.change(own))}
    outputs = {
        name: Change("it is new", True) for name in run.outputs if name not in expected.outputs
    }
    for name, expectation in expected.outputs.items():
        own = run.outputs.get(name)
        if change := expectation.change(own) if own else Change("it is gone", True):
            outputs[name] = change
        elif own and not own.finite and expected.level >= 1:
            outputs[name] = Change("it is not finite", True)
    # A refactor may change what a layer gives, if what comes after shows that it made no matter.
    steady = [name for name, (e, _) in layers.items() if e.sums]
    proven = all(e.sums for e in expected.outputs.values()) or not moved.keys() & set(steady[-1:])
    if not outputs and proven and all(change.gross for change in moved.values()):
        return (
            [],
            [f"layer {name} differs, to no effect on the output" for name in moved],
            len(layers),
        )
    changes = [f"the first layer that moved is {name}: {c.text}" for name, c in moved.items()][:1]
    changes = changes or [f"none of the {len(layers)} layers moved, so the change comes after them"]
    return changes + [f"{name}: {change.text}" for name, change in outputs.items()], [], len(layers)


def verify(build: Callable[[], Network], snapshot: Snapshot) -> Verification:
    network, specs = build(), snapshot.inputs
    ports = [port.name for port in network.ports]
    if all(one.name not in ports for one in specs):  # The parameters were renamed.
        specs = tuple(bind([replace(one, name="") for one in specs], network))
    slots, result = network.slots(arrays(specs)), Verification(network.version)
    former, levels = _former_names(slots, snapshot.weights), tuple(p.level for p in snapshot.passes)
    weights = {}
    for name, slot in slots.items():
        old = snapshot.weights.get(former.get(name, name))
        weights[name] = old if old and old.shape == slot.shape else first_guess(slot, levels)
        if weights[name] is not old:
            result.notes.append(f"the weight {name} is new, or has another shape")
    result.notes += [f"the weight {old} is now {name}" for name, old in former.items()][:1]
    base = {name: unscaled(former.get(name, name), weight) for name, weight in weights.items()}
    renamed = {name.rpartition(".")[0]: old.rpartition(".")[0] for name, old in former.items()}
    verdicts = []
    for number, expected in enumerate(snapshot.passes):
        network.load(_filled(slots, base, weights, number))
        run = _run(network, arrays(specs, expected.level), snapshot.imaginary_parts)
        changes, notes, result.layers = _compare(expected, run, renamed)
        if run.has_complex and not snapshot.imaginary_parts:
            notes.append(REAL_PARTS_ONLY)
        result.notes += [note for note in notes if note not in result.notes]
        first = (
            i for i, name in enumerate(run.layers) if changes and f" is {name}: " in changes[0]
        )
        verdicts += [(next(first, len(run.layers)), changes)] * bool(changes)
    # One pass may see the change at its source, and the other only further on.
    result.changes = min(verdicts, key=lambda verdict: verdict[0], default=(0, []))[1]
    return result
