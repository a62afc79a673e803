"""A zip file that a user can send to strangers: no path, user name or host name is left in it."""

import io
import json
import os
import platform
import pwd
import re
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ulpfuzz.strategies.files import write_whole

_START = r"(?:(?<![\w/~)\]}])|(?<=-[IL])|(?<=file://)|(?<=\\n))"
"""Where a slash starts a path, and is not a division or a part of a URL or of a relative path."""
_PATH = re.compile(_START + r"""(?<!:(?=//))(?<!<(?=/\w+>))/[\w.][^\s"'`<>:,;()\[\]|]*""")
_SOURCE = re.compile(r"[\w\\.+-]+\.(py|c|cc|cpp|cu|cuh|h|hpp|so[\d.]*)")
"""The name of such a file stays, since a traceback says little without it."""


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """As whole words, the longest first. Markdown puts a backslash before some characters."""
    ordered = sorted(filter(None, texts), key=len, reverse=True)
    spelt = "|".join(r"\\?".join(map(re.escape, text)) for text in ordered) or "(?!)"
    return re.compile(rf"(?:(?<![^\W_])|(?<=\\n))(?:{spelt})(?![^\W_])", re.IGNORECASE)


def _users() -> list[str]:
    names = [os.environ.get(variable, "") for variable in ("USER", "LOGNAME", "SUDO_USER")]
    with suppress(KeyError):  # A container's user may have no entry.
        names.append(pwd.getpwuid(os.getuid()).pw_name)
    return names


def _without_folders(path: re.Match[str]) -> str:
    name = path[0].rpartition("/")[2]
    return f"PATH/{name}" if _SOURCE.fullmatch(name) else "PATH"


class _Censor:
    def __init__(self, out: Path) -> None:
        hosts = [platform.node(), os.environ.get("HOSTNAME", "")]
        self._hosts = _any_of([*hosts, *(host.partition(".")[0] for host in hosts)])
        self._users = _any_of(_users())
        home, temporary = os.path.expanduser("~"), tempfile.gettempdir()
        folders = [out.resolve(), Path.cwd(), home, temporary, sys.prefix, *sys.path]
        # No pattern can tell where a path with spaces ends, so those that we know are spelt out.
        self._folders = _any_of(name for name in map(str, folders) if re.match("/.", name))

    def text(self, text: str) -> str:
        text = _PATH.sub(_without_folders, self._folders.sub("/folder", text))
        return self._users.sub("USER", self._hosts.sub("HOST", text))

    def data(self, data: object) -> object:
        if isinstance(data, dict):
            return {self.text(key): self.data(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.data(item) for item in data]
        return self.text(data) if isinstance(data, str) else data

    def file(self, name: PurePosixPath, content: bytes) -> bytes:
        if name.suffix != ".json":
            return self.text(content.decode(errors="replace")).encode()
        data = json.loads(content)
        if "inputs" in data:  # A case must load even if the user is called Max, like its op.
            data |= {"note": self.text(data["note"])} if "note" in data else {}
            return json.dumps(data).encode()
        return json.dumps(self.data(data), indent=1).encode()


def write_archive(path: Path, members: Mapping[str, bytes]) -> None:
    censor, buffer = _Censor(path.parent), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(censor.text(name), censor.file(PurePosixPath(name), content))
    write_whole(path, buffer.getvalue())
