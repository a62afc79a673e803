"""Reading text as people save it, and writing files that are never seen half written."""

import codecs
import os
import uuid
from pathlib import Path


def decode(raw: bytes, errors: str = "strict") -> str:
    """UTF-8 or UTF-16 text, without its byte order mark and with plain line ends."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:  # Without a mark, UTF-16 shows in the zero byte of its first character.
        encoding = {0: "utf-16-be", 1: "utf-16-le"}.get(raw[:2].find(0), "utf-8-sig")
    return raw.decode(encoding, errors).replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path) -> str:
    return decode(path.read_bytes())


def write_whole(path: Path, content: str | bytes, *, replace: bool = True) -> None:
    """Without `replace`, raises `FileExistsError` if any process has written `path` first."""
    path = path.resolve() if replace else path
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode() if isinstance(content, str) else content
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.staged")
    try:
        if not _appear_whole(staged, data):
            staged.write_bytes(data)
        if replace or not _linked(staged, path):
            os.replace(staged, path)
    finally:
        staged.unlink(missing_ok=True)


def _appear_whole(path: Path, data: bytes) -> bool:
    """Write a file that has no name until it is complete. False where the system cannot."""
    try:
        descriptor = os.open(path.parent, getattr(os, "O_TMPFILE", 0) | os.O_WRONLY, 0o666)
    except OSError:
        return False
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        try:  # Only with a directory descriptor does Python make the call that follows links.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


def _linked(source: Path, path: Path) -> bool:
    """False if the name is free, but the file system has no hard links."""
    try:
        os.link(source, path)
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(path) from None
        return False
    return True
