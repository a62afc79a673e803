"""The finding for a call that went wrong in the model itself, and on no backend."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ulpfuzz.backends.network import Call
from ulpfuzz.checking import Failure
from ulpfuzz.findings.causes import HIGH
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.harm import unmeasured_harm
from ulpfuzz.findings.severity import severity

from .judging import THE_MODEL

_REPRO = '''\
"""Only the model shows this fault, so this script checks the model again."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as out:
    command = [sys.executable, "-m", "ulpfuzz", "model", "check", *{arguments!r}, "--out", out]
    subprocess.run(command, cwd={folder!r}, stdout=subprocess.DEVNULL)
    layers = json.loads(Path(out, "summary.json").read_text())["model"]["layers"]
results = {{own["layer"]: own["results"][{name!r}] for own in layers if own["op"] == {op!r}}}
print(*results.items(), sep="\\n")
sys.exit(any(own["op"] == {op!r} and "finding" in own["results"][{name!r}] for own in layers))
'''


def finding_of(call: Call, real: Failure, network: str, arguments: Sequence[str]) -> Finding:
    """The failure as it stands, since only the model can run it.

    `arguments` are those of `model check` that show it again.
    """
    assert call.computed is not None
    op = real.case.op
    repro = _REPRO.format(arguments=list(arguments), folder=str(Path.cwd()), name=THE_MODEL, op=op)
    finding = Finding(
        THE_MODEL,
        call.computed.version,
        real.case,
        real.output,
        real.comparison,
        triggers=(),
        searched=False,
        files={"repro.py": repro},
        networks=(network,),
    )
    if severity(finding) != HIGH:
        finding = replace(finding, harm=unmeasured_harm(real, call.computed.traits))
    return finding
