"""`ulpfuzz model record`."""

from collections.abc import Sequence
from pathlib import Path

from ulpfuzz.files.settings import Settings
from ulpfuzz.models import snapshot as snapshots
from ulpfuzz.models.inputs import parse
from ulpfuzz.models.loading import in_worker
from ulpfuzz.models.snapshotfile import save
from ulpfuzz.report import words

from .harness import CLEAN


def model_record(
    settings: Settings, model: str, inputs: Sequence[str] | None, snapshot: str
) -> int:
    specs = [parse(text) for text in inputs or ()]
    recorded = in_worker(snapshots.record, model, specs, memory_gib=settings.max_memory)
    save(recorded, Path(snapshot))
    first = recorded.passes[0]
    counts = words.count(len(first.outputs), "output"), words.count(len(first.layers), "layer")
    print(f"Recorded {counts[0]} and {counts[1]} in {snapshot}, with {recorded.version}.")
    if loose := ", ".join(name for name, own in first.outputs.items() if not own.sums):
        note = f"Rounding decides the order of {loose}, so only their means and sizes are held."
        print(words.printable(note, 500))
    return CLEAN
