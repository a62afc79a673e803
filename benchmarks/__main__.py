"""`python -m benchmarks` writes the page of figures. With names of parts, it prints only those."""

import inspect
import os
import platform
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "figures.md"
ON_THE_PAGE = ("accuracy", "deep", "functions", "profile", "speed", "release")
ON_REQUEST = (
    "alarms",
    "kernels",
    "sampled",
    "overhead",
    "growth",
    "hour",
    "value_sets",
    "echoes",
    "night",
    "cluster",
)
"""These take too long for every revision."""
_MODULES = {"sampled": "kernels", "cluster": "night", "hour": "growth"}


def _section(part):
    """The docstring of a part's function has its title, and then its method."""
    measure = getattr(import_module(f"benchmarks.{_MODULES.get(part, part)}"), part)
    title, _, method = (inspect.getdoc(measure) or part).partition("\n")
    text = "\n\n".join(filter(None, [f"## {title.rstrip('.')}", method.strip(), measure()]))
    print(text, end="\n\n", flush=True)
    return text


def _opening():
    revision = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], text=True).strip()
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "jax", "onnxruntime"))
    others = ", ".join(f"`{part}`" for part in ON_REQUEST)
    return (
        f"# Figures\n\n`make bench` generated this page at revision {revision}, on {os.cpu_count()}"
        f" cores of an {cpu[1] if cpu else platform.machine()}, with {versions}. Each figure is"
        f" from one run. `make bench PARTS=...` prints those of longer measurements: {others}."
    )


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if set(asked := sys.argv[1:]) - {*ON_THE_PAGE, *ON_REQUEST}:
        sys.exit(f"the parts are {', '.join(ON_THE_PAGE + ON_REQUEST)}")
    opening = "" if asked else _opening()
    sections = [_section(part) for part in asked or ON_THE_PAGE]
    if not asked:
        PAGE.write_text("\n\n".join([opening, *sections]) + "\n")
