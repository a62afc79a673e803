"""`ulpfuzz model verify`."""

from pathlib import Path

from ulpfuzz.files.settings import Settings
from ulpfuzz.models import snapshot as snapshots
from ulpfuzz.models.loading import in_worker
from ulpfuzz.models.snapshotfile import load
from ulpfuzz.report import words

from .harness import CLEAN, FINDINGS


def model_verify(settings: Settings, model: str, snapshot: str) -> int:
    recorded = load(Path(snapshot))
    result = in_worker(snapshots.verify, model, recorded, memory_gib=settings.max_memory)
    verdict = "Changed" if result.changes else "Unchanged"
    layers = f"{result.layers} of {words.count(len(recorded.passes[-1].layers), 'layer')}"
    versions = f"recorded with {recorded.version}, on {result.version}"
    lines = [f"{verdict}: compared the outputs and {layers}, {versions}."]
    for line in lines + [f"  {line}" for line in result.changes + result.notes]:
        print(words.printable(line, 500))
    return FINDINGS if result.changes else CLEAN
