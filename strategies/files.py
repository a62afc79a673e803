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


def write_whole(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
