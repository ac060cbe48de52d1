"""Replaces a file so that a crash leaves the old one or the new one."""

import os
from functools import partial
from pathlib import Path


def write_whole(file: Path, data: bytes, mode: int) -> None:
    new = file.with_name(f".{file.name}.new")
    with open(new, "wb", opener=partial(os.open, mode=0o600)) as stream:
        new.chmod(mode)
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    new.replace(file)
