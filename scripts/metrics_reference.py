"""Write docs/metrics.md from the code that makes the scrape."""

from pathlib import Path

from gpuvitals.cards.readings import READINGS
from gpuvitals.hardware.collectors import fabric, host_memory, infiniband, pcie
from gpuvitals.model import intervals
from gpuvitals.model.metrics import PREFIX, Family
from gpuvitals.outputs.metrics import allocations, cards, events, machine, owners, tasks

PAGE = Path(__file__).resolve().parents[1] / "docs/metrics.md"
COLLECTORS = fabric, host_memory, infiniband, pcie

INTRODUCTION = f"""\
# Metrics

<!-- Written by `make generate`. -->

Every name starts with `{PREFIX}`. Units are base units, and a name that ends in `_total` is a
counter.

A reading has no series if it is unsupported, failed, out of range or too old. While NVML is down or
paused, a card has only its identity, its verdict and its Xids. While the driver is released for a
reset, the counts of errors stay too.

The tables use three shorthands for labels:

- *card* is `gpu` and `uuid`. `gpu` is the card's number in bus order, and is fixed for the boot.
  An Xid that matches no known card has both empty.
- *pool* is *card* and `mig_instance`: the GPU instance's id, or empty without MIG.
- *task* is *pool*, `kind`, `app` and `task`: see [owners](tasks.md#owners).

Each card shows at most {tasks.MAX_PROCESSES} processes, and at most {tasks.MAX_TASKS} running
tasks and as many ended tasks. Tasks that leak or do not fit come first, then the largest. The
memory of the rest is summed in a series named `{tasks.OTHER}`. When a task ends, its memory and
phase disappear at once. Its other series stay for 5 minutes.

An idle card is [read less often](architecture.md#the-nvml-child) than the table of readings says.

`--compat.dcgm` adds [dcgm-exporter's series](fleet.md#fields).

`/metrics` uses Prometheus's text format, or OpenMetrics 1.0 if the `Accept` header asks for that.
In OpenMetrics, a counter's name must end in `_total`. The names of dcgm-exporter's counters do not.
So with `--compat.dcgm`, a client that accepts both formats gets the text format. A client that
accepts only OpenMetrics gets those counters with the type `unknown`.

A collector is a group of series, such as `cards` or `tasks`. When one fails, only its own series
are missing, `collector_up` is 0 for it, and the log gives the cause.
"""
SHORTHANDS = (("*task*", tasks.TASK), ("*pool*", cards.POOL), ("*card*", cards.CARD))
INTERVALS = {
    PREFIX + reading.name: "once" if reading.fixed else f"{intervals.ROUND * reading.tier:g} s"
    for reading in READINGS
}


def declared(module):
    """The families that a module declares, by themselves or in a dict."""
    found = []
    for value in vars(module).values():
        members = value.values() if isinstance(value, dict) else [value]
        found += [member for member in members if isinstance(member, Family)]
    return found


def format_labels(labels):
    for shorthand, names in SHORTHANDS:
        if labels[: len(names)] == names:
            return ", ".join([shorthand, *(f"`{name}`" for name in labels[len(names) :])])
    return ", ".join(f"`{name}`" for name in labels)


def section(title, families, with_interval=False):
    if not families:
        return ""
    columns = ["metric", "labels", "meaning", "only with or when"] + ["read every"] * with_interval
    rows = [columns, ["---"] * len(columns)]
    for family in families:
        row = [f"`{family.name.removeprefix(PREFIX)}`", format_labels(family.labels), family.help]
        rows.append([*row, family.present, *([INTERVALS[family.name]] if with_interval else [])])
    return f"\n## {title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def page():
    readings = list(cards.VALUES.values())
    mig = [family for family in declared(cards) if family.labels[:3] == cards.POOL]
    rest = [family for family in declared(cards) if family not in readings + mig]
    return "".join(
        [
            INTRODUCTION,
            section("Cards and their memory", rest),
            section("Readings", readings, with_interval=True),
            section("MIG instances", mig),
            section("Processes, tasks and apps", declared(tasks)),
            section("Allocations", declared(allocations)),
            section("Owners", declared(owners)),
            section("Events", declared(events)),
            section("The machine", declared(machine)),
            section("The host", [each for module in COLLECTORS for each in declared(module)]),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
