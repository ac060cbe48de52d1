"""The host's accounts. Its own passwd file is read, since a container's would name others."""

from pathlib import Path
from typing import NamedTuple

from gpuvitals.model.text import clean
from gpuvitals.sources.owners.files import read_or_empty


class User(NamedTuple):
    name: str
    home: str = ""


def find(rootfs: Path, uid: int) -> User:
    """An account that the file lacks (LDAP, a container's own) is named by its number."""
    wanted = b"%d" % uid
    for line in read_or_empty(rootfs / "etc/passwd", 4 << 20).splitlines():
        if wanted in line:
            name, _, number, _, _, home, *_ = line.split(b":") + [b""] * 5
            if name and number == wanted:
                return User(clean(name), clean(home, 1024))
    return User(str(uid))
