"""Noticing that one installed package has overwritten another's files."""

from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path

_SHARED_FOLDERS = ("onnxruntime", "tensorflow")
"""The CPU and GPU builds of each are separate projects to pip, which install into one folder."""


def _is_intact(package: Distribution, folder: str) -> bool | None:
    """Whether its native libraries there have the sizes that it recorded. None if it has none."""
    intact = []
    for file in package.files or ():
        if file.parts[0] == folder and ".so" in file.suffixes and file.size is not None:
            path = Path(file.locate())
            intact.append(path.is_file() and path.stat().st_size == file.size)
    return all(intact) if intact else None


def overwrites(path: Sequence[str]) -> Iterator[str]:
    """A warning, with the cure, for each package on that import path that was overwritten."""
    installed = {package.name.lower(): package for package in distributions(path=list(path))}
    for folder in _SHARED_FOLDERS:
        builds = {
            name: intact
            for name, package in installed.items()
            if name.startswith(folder) and (intact := _is_intact(package, folder)) is not None
        }
        winners = " and ".join(name for name, intact in builds.items() if intact)
        for name, intact in builds.items():
            if winners and not intact:
                yield (
                    f"{winners} has overwritten the files of {name}. To use {name}, run:\n"
                    f"  pip uninstall --yes {' '.join(builds)}\n"
                    f"  pip install {name}=={installed[name].version}"
                )
