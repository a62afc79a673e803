"""What the tests share: building cases, running the command, and finding the test kernels."""

import json
import multiprocessing
import os
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from ulpfuzz import Case, Tensor
from ulpfuzz.generation.stream import Stream
from ulpfuzz.strategies.case import snippet_case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.graph import Interface
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.snippet import Snippet

ROOT = Path(__file__).parent.parent
KERNELS = ROOT / "tests" / "kernels"
DATA = ROOT / "tests" / "data"
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["pytest", "typer", "jinja2", "ulpfuzz.api", "ulpfuzz.commands.run"])


def case(op, dtype="float32", grad=None, params=None, **inputs):
    """A case from nested lists. An input that is already a Tensor stays as it is."""
    tensors = {k: v if isinstance(v, Tensor) else Tensor.of(v, dtype) for k, v in inputs.items()}
    return Case(op, tensors, params or {}, None if grad is None else Tensor.of(grad, dtype))


def first_dtype(op):
    return min(OPS[op].dtypes, key=list(DTYPES).index)


def cycle(shape, values, dtype="float32", **options):
    return Tensor(dtype, shape, np.array(values), **options)


def drawn(count, ops=None, dtypes=None, keep=lambda case: True, seed=0, **options):
    """The first `count` cases of a run that `keep` accepts, one to a config."""
    stream, found = Stream(seed, ops, dtypes, **options), []
    for number in range(200 * count):
        if keep(candidate := stream.config(number)[number % 4]):
            found.append(candidate)
        if len(found) == count:
            return found
    raise AssertionError(f"only {len(found)} such cases")


@dataclass
class Done:
    status: int
    stdout: str
    stderr: str
    out: Path

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    @property
    def findings(self):
        return self.summary["findings"]

    @property
    def statuses(self):
        return sorted(finding["status"] for finding in self.findings)

    @property
    def verdicts(self):
        return {(Path(r["case"]).stem, r["backend"]): r["verdict"] for r in self.summary["results"]}


def command(*arguments):
    return [sys.executable, "-m", "ulpfuzz", *map(str, arguments)]


def _main(arguments, cwd, env, streams):
    os.chdir(cwd)
    os.environ.update(env)
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    for number, path in enumerate(streams, start=1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    sys.argv[1:] = arguments
    runpy.run_module("ulpfuzz", run_name="__main__")


def ulpfuzz(*arguments, cwd, env=None):
    """Run the command in `cwd`. Those that write a folder write to `cwd/out`.

    It is forked from a process that has done its imports, which take longer than most commands.
    """
    writes = arguments[0] in ("run", "replay", "shrink", "determinism", "compare")
    extra = ["--out", "out"] if writes and "--out" not in arguments else []
    with NamedTemporaryFile("r") as stdout, NamedTemporaryFile("r") as stderr:
        words, streams = [*map(str, arguments), *extra], (stdout.name, stderr.name)
        process = _FORKS.Process(
            target=_main, args=(words, cwd, {**os.environ, **(env or {})}, streams)
        )
        process.start()
        process.join()
        return Done(process.exitcode, stdout.read(), stderr.read(), Path(cwd, "out"))


def run_without_ulpfuzz(script):
    """Run a script in a Python that cannot import ulpfuzz."""
    code = "import runpy, sys; sys.modules['ulpfuzz'] = None; runpy.run_path(sys.argv[1])"
    return subprocess.run(
        [sys.executable, "-I", "-c", code, str(script)], capture_output=True, text=True
    )


def kernel_file(folder, source, name="mine"):
    path = Path(folder, f"{name}.py")
    path.write_text("import numpy as np\n" + source)
    return str(path)


def snippet(aten, *lines, op=None, params=None, dtype="float32", complex=(), **inputs):
    """A case of these lines of PyTorch. `aten` is that backend's runner."""
    tensors = {k: v if isinstance(v, Tensor) else Tensor.of(v, dtype) for k, v in inputs.items()}
    code = Snippet(lines, complex)
    floats = tuple(k for k, t in tensors.items() if DTYPES[t.dtype].has_gradient)
    interface = Interface({}, {}, floats, (), like_eager=False, snippet=code)
    return snippet_case(op or code.name, interface, tensors, params or {}, aten.pytorch.trace)
