"""Basic auth. bcrypt is slow on purpose, so it runs in a thread, and as seldom as it can."""

import binascii
import hashlib
import hmac
import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import bcrypt

_BCRYPT_BYTES = 72  # it has never read more of a password


@dataclass(eq=False, slots=True)
class Attempt:
    """One try at a password. `right` is None until it has been checked."""

    user: bytes
    password: bytes
    peer: str
    checked: Callable[[], None]
    right: bool | None = None


def _credentials(header: str) -> tuple[bytes, bytes]:
    scheme, _, encoded = header.partition(" ")
    try:
        user, colon, password = binascii.a2b_base64(encoded).partition(b":")
    except ValueError:
        return b":", b""
    return (user, password[:_BCRYPT_BYTES]) if colon and scheme.lower() == "basic" else (b":", b"")


class Passwords:
    """Once a user has logged in, both right and wrong passwords are told without bcrypt."""

    def __init__(self, users: Mapping[str, str]) -> None:
        self.users = users
        self._hashes = {
            user.encode(errors="replace"): hashed.strip().encode() for user, hashed in users.items()
        }
        self._salt = os.urandom(32)
        self._known: dict[bytes, bytes] = {}
        self._lock = threading.Lock()
        self._waiting: list[Attempt] = []
        self._working = False

    def _digest(self, attempt: Attempt) -> bytes:
        return hashlib.blake2s(attempt.password, key=self._salt).digest()

    def _recall(self, attempt: Attempt) -> bool | None:
        if known := self._known.get(attempt.user):
            return hmac.compare_digest(known, self._digest(attempt))
        return None if attempt.user in self._hashes else False

    def attempt(self, header: str, peer: str, checked: Callable[[], None]) -> Attempt:
        """Judge an Authorization header now, or later in another thread, which calls `checked`."""
        attempt = Attempt(*_credentials(header), peer, checked)
        attempt.right = self._recall(attempt)
        if attempt.right is None:
            with self._lock:
                self._waiting.append(attempt)
                if not self._working:
                    threading.Thread(target=self._work, name="passwords", daemon=True).start()
                    self._working = True
        return attempt

    def withdraw(self, attempt: Attempt) -> None:
        with self._lock:
            if attempt in self._waiting:
                self._waiting.remove(attempt)

    def _next(self) -> Attempt | None:
        """The newest attempt of the address with the fewest, so that no backlog delays a scrape."""
        with self._lock:
            if not self._waiting:
                self._working = False
                return None
            counts = Counter(attempt.peer for attempt in self._waiting)
            attempt = min(reversed(self._waiting), key=lambda each: counts[each.peer])
            self._waiting.remove(attempt)
            return attempt

    def _work(self) -> None:
        while attempt := self._next():
            if attempt.user not in self._known and bcrypt.checkpw(
                attempt.password, self._hashes[attempt.user]
            ):
                self._known[attempt.user] = self._digest(attempt)
            attempt.right = bool(self._recall(attempt))
            attempt.checked()
