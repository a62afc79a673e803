"""A backend as one row of a table. The built-in ones and a user's own are described alike."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

_OF_NO_KERNEL = re.compile("DIR|PATH|FILE|LOG|VERBOSE|TRACE|DUMP|TOKEN|KEY|SECRET|PASSWORD")
_FIND_SETUP = """\
script = Path(sys.argv[0]).resolve()  # On another machine, it is looked for from here and above.
places = [Path({whole!r}), *(folder / {relative!r} for folder in (Path(), *script.parents))]
path = next(filter(Path.is_file, places), places[0])
sys.path.append(str(path.parent))
setup = runpy.run_path(str(path))"""


@dataclass(frozen=True)
class Definition:
    """docs/how-to/test-your-backend.md explains the keys."""

    name: str
    base: str
    setup: str = ""
    """A module's name, or the absolute path of a file."""
    device: str = ""
    compiler: str = ""
    provider: str = ""
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    python: str = ""
    traits: tuple[str, ...] = ()
    refuses: tuple[str, ...] = ()
    tracker: str = ""

    def __str__(self) -> str:
        return self.name

    def over(self, base: "Definition") -> "Definition":
        """With all that its base says and that it does not."""
        names = "setup", "device", "compiler", "provider", "python", "tracker"
        return replace(
            self,
            base=base.base,
            options={**base.options, **self.options},
            env={**base.env, **self.env},
            traits=(*base.traits, *self.traits),
            refuses=(*base.refuses, *self.refuses),
            **{name: getattr(self, name) or getattr(base, name) for name in names},
        )

    def setup_lines(self, portable: bool = False) -> list[str]:
        """They leave the module's names in a dict, `setup`. A repro needs `portable` ones."""
        if not self.setup:
            return []
        if not self.setup.endswith(".py"):
            return ["import importlib", f"setup = vars(importlib.import_module({self.setup!r}))"]
        if portable:
            finder = _FIND_SETUP.format(whole=self.setup, relative=os.path.relpath(self.setup))
            return ["import runpy", "import sys", "from pathlib import Path", finder]
        folder = f"sys.path.append({str(Path(self.setup).parent)!r})"
        return ["import runpy", "import sys", folder, f"setup = runpy.run_path({self.setup!r})"]


Choice = str | Definition
"""What names a backend: a built-in name, a short form, a kernel file's path, or a user's row."""


def ambient(pattern: str) -> dict[str, str]:
    """The variables of this process that match, and so may change a backend's kernels."""
    chosen = (name for name in sorted(os.environ) if pattern and re.match(pattern, name))
    return {name: os.environ[name] for name in chosen if not _OF_NO_KERNEL.search(name)}
