"""Prometheus's text format.

It is written here rather than by prometheus-client, which adds `_total` to dcgm-exporter's
counters, and whose checking of every label would be most of the cost of a scrape.
"""

from collections.abc import Iterable
from typing import NamedTuple

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
PREFIX = "gpuvitals_"

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Family(NamedTuple):
    """One metric, as the scrape and the reference describe it."""

    name: str
    help: str
    labels: tuple[str, ...] = ()
    present: str = ""  # when it has series, if not always
    counter: bool = False


# A family, its labels as `labels` spells them, and a value. None makes no series.
Sample = tuple[Family, str, float | None]


def family(name: str, text: str, labels: tuple[str, ...] = (), present: str = "") -> Family:
    """One of our own metrics. It is a counter if its name ends in `_total`."""
    return Family(PREFIX + name, text, labels, present, name.endswith("_total"))


def labels(**values: object) -> str:
    """Spell labels. Two such strings can be joined with a comma."""
    return ",".join(f'{name}="{str(value).translate(_ESCAPES)}"' for name, value in values.items())


def expose(samples: Iterable[Sample]) -> bytes:
    """Write samples in any order as one scrape, grouped by family."""
    groups: dict[str, list[str]] = {}
    for metric, spelled, value in samples:
        if value is None:
            continue
        name = metric.name
        lines = groups.get(name)
        if lines is None:
            kind = "counter" if metric.counter else "gauge"
            lines = groups[name] = [f"# HELP {name} {metric.help}\n# TYPE {name} {kind}\n"]
        number = str(+value).removesuffix(".0")  # the plus makes a truth value 0 or 1
        lines.append(f"{name}{{{spelled}}} {number}\n" if spelled else f"{name} {number}\n")
    return "".join(line for lines in groups.values() for line in lines).encode(errors="replace")
