"""Reading text as people save it, and writing files that are never seen half written."""

import errno
import io
import json
import shutil
import uuid
from pathlib import Path


def decode(raw: bytes, errors: str = "strict") -> str:
    """Text as `json.loads` decodes it: UTF-8 or UTF-16, with or without a byte order mark."""
    return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), errors).read()


def read_text(path: Path) -> str:
    """Text in another encoding raises `OSError`, like a file that cannot be read at all."""
    try:
        return decode(path.read_bytes())
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        problem = f"line {line} is not {error.encoding.upper()}; save the file as UTF-8"
        raise OSError(errno.EILSEQ, problem, str(path)) from None


def write_whole(path: Path, content: str | bytes) -> None:
    """A file that is replaced keeps its mode, and a symbolic link to it stays a link."""
    path = path.resolve()
    if path.exists() and not path.is_file():  # Renaming would destroy a device or a pipe.
        raise OSError(errno.EINVAL, "it is not a regular file", str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{uuid.uuid4().hex}.staged")
    try:
        staged.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def rewrite_text(path: Path, text: str) -> None:
    """Replace the text of a user's file, in the encoding and the line ends that it has."""
    raw = path.read_bytes() if path.exists() else b""
    encoding = json.detect_encoding(raw)
    line_end = "\r\n" if "\r\n" in raw.decode(encoding) else "\n"
    write_whole(path, text.replace("\n", line_end).encode(encoding))
