"""Compiled code on disk, so that a script that is run again starts at once.

JAX's own cache is a global setting, which belongs to the user, and it finds code only after
lowering it. Each file here is a checksum and then the contents, and is written in one step, so
processes need no lock. A file that cannot be read or written is only a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

_MOST_BYTES = 2**28
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """The folder, or None if the cache is turned off or other users could put code there."""
    if os.environ.get("REGX_NO_CACHE", "") not in ("", "0"):
        return None
    try:
        parent = os.environ.get("REGX_CACHE_DIR") or platformdirs.user_cache_dir("regx", False)
        Path(parent).mkdir(0o700, parents=True, exist_ok=True)
        (path := Path(parent, "compiled")).mkdir(0o700, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):  # The latter if the user has no home.
        return None
    shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    return None if shared else path


def _checksum(file: Path, contents: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + contents).digest()


def read(file: Path) -> bytes | None:
    """The contents, or None if the file is missing or damaged."""
    try:
        data = file.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(file)
    contents = data[_CHECKSUM_BYTES:]
    return contents if data[:_CHECKSUM_BYTES] == _checksum(file, contents) else None


def write(file: Path, contents: bytes) -> None:
    """Add a file, and remove those that were used longest ago if the folder is too large."""
    with contextlib.suppress(OSError):
        descriptor, partial = tempfile.mkstemp(".regx", dir=file.parent)
        try:
            with open(descriptor, "wb") as stream:
                stream.write(_checksum(file, contents) + contents)
            os.replace(partial, file)
        finally:
            Path(partial).unlink(missing_ok=True)
    files, total = [], 0
    for other in file.parent.glob("*.regx"):
        with contextlib.suppress(OSError):  # Another process may have removed it.
            status = other.stat()
            files.append((status.st_mtime_ns, status.st_size, other))
    for _, size, other in sorted(files, reverse=True):
        if (total := total + size) > _MOST_BYTES:
            with contextlib.suppress(OSError):
                other.unlink()
