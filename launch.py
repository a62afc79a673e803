"""Run ulpfuzz from this checkout, with nothing installed: `python launch.py doctor --check`.

The three source folders are one package, which searchers import in processes of their own. So this
lays the package out in a temporary folder, as an install would, and puts that on `PYTHONPATH`.
`python launch.py pytest ...` runs tests that import ulpfuzz in the same way.
"""

import os
import runpy
import shutil
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

_CHECKOUT = Path(__file__).resolve().parent


def _lay_out(site: Path) -> None:
    settings = tomllib.loads((_CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))
    for package, folder in settings["tool"]["setuptools"]["package-dir"].items():
        shutil.copytree(_CHECKOUT / folder, site.joinpath(*package.split(".")))
    version = settings["project"]["version"]
    (record := site / f"ulpfuzz-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: ulpfuzz\nVersion: {version}\n")
    plugin = settings["project"]["entry-points"]["pytest11"]["ulpfuzz"]
    (record / "entry_points.txt").write_text(f"[pytest11]\nulpfuzz = {plugin}\n")


if __name__ == "__main__":
    with TemporaryDirectory() as site:
        _lay_out(Path(site))
        sys.path.insert(0, site)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [site, os.getenv("PYTHONPATH")]))
        module = sys.argv.pop(1) if sys.argv[1:2] == ["pytest"] else "ulpfuzz"
        runpy.run_module(module, run_name="__main__")
