"""Decodes a daemon's answer. Nothing in an answer may break a view or control a terminal."""

import re
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from gpuvitals.model.errors import NotFoundError, UserError

T = TypeVar("T")

# Arithmetic on numbers in these ranges cannot overflow. JSON has no NaN.
MAX_FIGURE = 1e30
Figure = Annotated[float, Meta(ge=-MAX_FIGURE, le=MAX_FIGURE)]
Count = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Time = Count | Figure  # seconds since the epoch. A whole number stays whole
Levels = tuple[tuple[Figure, Count], ...]  # (seconds, bytes). A level holds until the next

# Control characters other than the newline, and the characters that reorder text. JSON can write
# them as escapes or as UTF-8. An escaped backslash is matched too, so that it starts no escape.
_CONTROL = re.compile(
    rb"\\\\|\\[bfrt]|\\u(?i:00(?!0a)[0189].|007f|202[89a-e]|206[6-9])"
    rb"|\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]"
)


class Failure(Struct, omit_defaults=True):
    """The answer to a request that was refused."""

    error: str | None = None
    not_found: bool = False

    @classmethod
    def of(cls, error: UserError) -> "Failure":
        return cls(str(error), isinstance(error, NotFoundError))


class BadAnswerError(UserError):
    """The answer is not the document that was asked for."""


def decode(answer: bytes, kind: type[T], sender: str) -> T:
    """Raises UserError with the daemon's own message if the answer is a Failure."""
    answer = _CONTROL.sub(lambda found: found[0] if found[0] == rb"\\" else rb"\ufffd", answer)
    try:
        if (failure := msgspec.json.decode(answer, type=Failure)).error:
            raise (NotFoundError if failure.not_found else UserError)(failure.error)
        return msgspec.json.decode(answer, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        old = "missing required field" in str(error)
        what = "is too old, or is not gpuvitals" if old else "gives an answer that is not valid"
        raise BadAnswerError(f"{sender} {what} ({error})") from error
