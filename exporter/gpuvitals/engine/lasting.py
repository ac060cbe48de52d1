"""Signs in the cards' readings that count only once they have lasted."""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from gpuvitals.engine.snapshot import CardView, Snapshot
from gpuvitals.model import intervals

_LASTS_SECONDS = 20.0
_GAP_SECONDS = 2.4 * intervals.ROUND  # a sign comes and goes, so one round may miss it
_ENDED_SECONDS = 30.0

T = TypeVar("T")


class _Span(NamedTuple):
    first: float
    last: float

    @property
    def lasted(self) -> bool:
        return self.last - self.first >= _LASTS_SECONDS


class Lasting(Generic[T]):
    def __init__(self) -> None:
        self._seen: dict[int, tuple[_Span, T]] = {}  # by card's number, with its latest sign
        self._released = False  # for a reset. A sign then stands until its card is read again

    def update(self, snapshot: Snapshot, signs: Mapping[int, T | None]) -> list[tuple[CardView, T]]:
        """Take each card's present sign, by its number. Return those that have lasted."""
        now, nvml, was_released = snapshot.taken.monotonic, snapshot.nvml, self._released
        self._released = nvml.released_for_reset or (was_released and nvml.state == "starting")
        self._seen = seen = {
            gpu: (span, sign)
            for gpu, (span, sign) in self._seen.items()
            if now - span.last < (_ENDED_SECONDS if span.lasted else _GAP_SECONDS)
            or (span.lasted and (self._released or (was_released and signs.get(gpu))))
        }
        for gpu, present in signs.items():
            if present:
                seen[gpu] = _Span(seen[gpu][0].first if gpu in seen else now, now), present
        return [
            (card, seen[card.gpu][1])
            for card in snapshot.cards
            if card.gpu in seen and (seen[card.gpu][0].lasted or snapshot.single_reading)
        ]
