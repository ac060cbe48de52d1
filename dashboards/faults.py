"""Faults: Xids by code, cause and card, and the cards that keep failing."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.board import Section, chosen, dashboard, variable
from dashboards.panels import Column, bars, figure, table

MACHINES = chosen("job", "instance")
CODES = f"{MACHINES}, {chosen('cause', 'xid')}"
OF_THE_CARD = 'cause!~"app|info"'


def _count(matchers: str, window: str = "$__range", seconds: str = "$__range_s") -> str:
    """Xids in a window. increase() would miss each first one, with which its series is born.

    A series with nothing before the window counts from its first sample, if that has only older
    Xids. Otherwise it counts in full, if its last Xid is in the window.
    The minute's allowance is for an Xid that came just before the window and was scraped in it.
    """
    errors = f"gpuvitals_xid_errors_total{{{matchers}}}"
    now = f"last_over_time({errors}[{window}])"
    before = f"last_over_time({errors}[1h] offset {window})"
    start = f"time() - {seconds} - 60"
    earliest = f"min_over_time(gpuvitals_xid_last_timestamp_seconds{{{matchers}}}[{window}])"
    first = f"min_over_time({errors}[{window}]) and {earliest} <= {start}"
    recent = f"{_last(matchers, window)} > {start}"
    return f"({now} - ({before} or {first} or {now} * 0)) > 0 and {recent}"


def _last(matchers: str, window: str = "$__range") -> str:
    return f"last_over_time(gpuvitals_xid_last_timestamp_seconds{{{matchers}}}[{window}])"


def _or_zero(expression: str) -> str:
    """0 while the machines answer, and no data when none does."""
    return f"{expression} or sum(gpuvitals_nvml_up{{{MACHINES}}}) * 0"


def _summary() -> Section:
    critical = _count(f'{CODES}, action=~"reset_gpu|reboot|inspect_hardware"')
    own = _count(f'{CODES}, cause="app"')
    each = _count(CODES, "$__interval", "$__interval_ms / 1000")
    return "In this time range", [
        figure("Xids", "Of every cause.", _or_zero(f"sum({_count(CODES)})"), "short", width=6),
        figure(
            "Critical Xids",
            "Those that call for a reset, a reboot or an inspection.",
            _or_zero(f"sum({critical})"),
            "short",
            alarm=True,
            width=6,
        ),
        figure(
            "Cards with critical Xids",
            "One fault often raises several Xids.",
            _or_zero(f"count(group by (instance, uuid) ({critical}))"),
            alarm=True,
            width=6,
        ),
        figure(
            "Programs' own Xids",
            "Errors in a program. They leave the card healthy.",
            _or_zero(f"sum({own})"),
            "short",
            width=6,
        ),
        bars("Xids by cause", "In each interval.", {"{{cause}}": f"sum by (cause) ({each})"}, 12),
        bars("Xids by code", "In each interval.", {"Xid {{xid}}": f"sum by (xid) ({each})"}, 12),
    ]


def _breakdown() -> Section:
    count = Column("Xids", _count(CODES), "short", combine="sum")
    last = Column("Last", f"{_last(CODES)} * 1000", "dateTimeFromNow")
    cards = f"group by (instance, uuid, xid, cause, action) ({_count(CODES)})"
    return "By code and card", [
        table(
            "Codes",
            "Xids in this time range. `gpuvitals scan` explains each code.",
            ["xid", "cause", "action"],
            [count, Column("Cards", cards, combine="count"), last],
            empty="No Xids",
        ),
        table(
            "Cards",
            "The 100 most frequent pairs of card and code in this time range.",
            ["instance", "gpu", "xid", "cause"],
            [count, last],
            empty="No Xids",
        ),
    ]


def _offenders() -> Section:
    faults = f"{CODES}, {OF_THE_CARD}"
    lifetime = f"last_over_time(gpuvitals_xid_errors_total{{{faults}}}[1h])"
    tasks = f"gpuvitals_task_xid_errors_total{{{MACHINES}, {chosen('xid')}}}"
    return "Repeat offenders", [
        table(
            "Cards with the most faults",
            "Xids that are not a program's own, since gpuvitals first saw the card. The first 100.",
            ["instance", "gpu", "uuid"],
            [
                Column("Faults", lifetime, "short", combine="sum"),
                Column("Codes", lifetime, combine="count"),
                Column("Last", f"{_last(faults, '1h')} * 1000", "dateTimeFromNow"),
            ],
            empty="No card has had a fault",
        ),
        table(
            "Tasks with the most Xids",
            "The first 100 in this time range. A failing card's Xids also name the task on it.",
            ["instance", "task", "app", "xid"],
            [Column("Xids", f"max_over_time({tasks}[$__range])", "short", combine="sum")],
            empty="No Xid named a task",
        ),
        table(
            "Kernel events",
            "Driver and bus messages of each kind, since gpuvitals first ran. The first 100.",
            ["instance", "kind"],
            [Column("Events", f"gpuvitals_kernel_events_total{{{MACHINES}}} > 0", "short")],
            empty="No events",
            width=24,
        ),
    ]


def build() -> Dashboard:
    xids = f"gpuvitals_xid_errors_total{{{MACHINES}}}"
    return dashboard(
        "Faults",
        "Xids by code, cause and card, and repeat offenders.",
        "24h",
        [
            variable("job", "Scrape job", "gpuvitals_nvml_up"),
            variable("instance", "Machine", f"gpuvitals_nvml_up{{{chosen('job')}}}"),
            variable("cause", "Cause", xids),
            variable("xid", "Xid", xids),
        ],
        [_summary(), _breakdown(), _offenders()],
    )
