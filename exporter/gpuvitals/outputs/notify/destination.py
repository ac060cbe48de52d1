"""Apprise URLs. Any part of one may be a secret, so only its scheme is ever shown.

Apprise takes 28 MiB, so only a child process loads it, and that child ends after one request.
"""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from gpuvitals.model.errors import UserError
from gpuvitals.platform.python_child import python_command, python_environment

_SCHEME = re.compile(r"[a-z0-9]{1,20}://", re.IGNORECASE)
# A task's name such as @everyone must not make a chat service alert all its users.
_MENTION = re.compile(r"(?<=@)(?=everyone|here|channel|room|all\b)|(?<=<)(?=[@!])", re.IGNORECASE)
_WORD_JOINER = "\u2060"


class _Request:
    """One child process. The URLs go through a pipe, since all users can read a command line."""

    def __init__(self, urls: Sequence[str], message: dict[str, str] | None) -> None:
        self._process = subprocess.Popen(
            python_command("gpuvitals.outputs.notify.delivery"),
            env=python_environment(os.environ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a traceback could show a URL
            bufsize=0,
        )
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `failures` reports a child that has ended
            self._process.stdin.write(f"{json.dumps([urls, message])}\n".encode())

    def failures(self) -> list[str]:
        """Wait for each URL's reason, which is empty for a success. Raises ChildProcessError."""
        with self._process as process:
            assert process.stdout
            answer = process.stdout.read()
        if process.returncode or not answer:
            raise ChildProcessError(f"Apprise's process ended with status {process.returncode}")
        return list(json.loads(answer))


class Destination:
    def __init__(self, url: str, number: int) -> None:
        self.url = url.strip()
        self.id = sha256(os.fsencode(self.url)).hexdigest()[:16]  # what may be stored of it
        scheme = _SCHEME.match(self.url)
        self.name = f"URL {number} ({scheme[0]}...)" if scheme else f"URL {number}"

    def send(self, machine: str, kind: str, title: str, text: str) -> str:
        """Deliver a message. The result is why that failed, or empty."""
        title, text = (_MENTION.sub(_WORD_JOINER, each) for each in (f"{machine}: {title}", text))
        try:
            message = {"notify_type": kind, "title": title, "body": text}
            return _Request([self.url], message).failures()[0]
        except OSError as error:
            return str(error)


def destinations(urls: Sequence[str]) -> list[Destination]:
    return [Destination(url, number) for number, url in enumerate(dict.fromkeys(urls), 1)]


class UrlCheck:
    """Asks Apprise whether it can use the URLs, while the daemon goes on starting."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._destinations = destinations(urls)
        self._request = _Request([each.url for each in self._destinations], None)

    def wait(self) -> None:
        """Raises UserError for the first URL that cannot be used."""
        for each, failure in zip(self._destinations, self._request.failures(), strict=True):
            if failure:
                raise UserError(f"--notify.url: Apprise cannot use {each.name}: {failure}")
