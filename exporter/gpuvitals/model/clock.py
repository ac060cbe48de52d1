"""One instant on two clocks."""

from typing import NamedTuple


class Moment(NamedTuple):
    """`steady` measures spans and `wall` dates things: only `wall` jumps on a step or a sleep."""

    steady: float  # time.monotonic(), which all processes of one boot share
    wall: float
