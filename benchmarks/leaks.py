"""How often leaks are found, and healthy curves flagged: `python -m benchmarks.leaks [SEEDS]`."""

import math
import sys
from statistics import median

from tests.support import curves
from tests.support.curves import HEALTHY, LEAKS, LOOKALIKES, case_of, forecast_error, judge, samples

FIRST_SEED = 2000  # the tests, and the choice of thresholds, use lower ones
DENSE = 5  # seconds between samples; the daemon is always at least this close


def table(*rows):
    head, *body = rows
    for row in head, ["---"] * len(head), *body:
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


def share(flags):
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)}"


def judged(kinds, seeds):
    """Each kind's cases with their verdicts, and then all of them."""
    found = {}
    for kind in kinds:
        cases = [case_of(kinds, kind, FIRST_SEED + seed) for seed in range(seeds)]
        found[kind] = [(case, judge(samples(case), case.onset + case.due)) for case in cases]
    return {**found, "**all**": [each for results in found.values() for each in results]}


def leak_row(kind, results):
    close = [(case, forecast_error(case.rate, verdict) <= 0.15) for case, verdict in results]
    delays = [(verdict.first_alarm or math.inf) - case.onset for case, verdict in results]
    return (
        kind,
        share(verdict.rate_when_due is not None for _, verdict in results),
        share(good for _, good in close),
        share(good for case, good in close if case.interval <= DENSE),
        f"{median(delays) / 60:.0f} min",
        sum(verdict.alarms > 1 for _, verdict in results),
    )


def healthy_row(kind, results):
    dense = [verdict for case, verdict in results if case.interval <= DENSE]
    return kind, share(v.alarms > 0 for _, v in results), share(v.alarms > 0 for v in dense)


def lookalike_row(kind, results):
    verdicts = [verdict for _, verdict in results]
    repeated, lasting = (v.alarms > 1 for v in verdicts), (v.leaking_at_end for v in verdicts)
    return kind, share(v.alarms > 0 for v in verdicts), sum(repeated), sum(lasting)


def recorded_row(name, points):
    leaks = name.startswith("leak-")
    rate = curves.late_rate(points) if leaks else 0
    verdict = judge(curves.prolonged(points, 900 if leaks else curves.HOUR, rate))
    alarm = f"after {verdict.first_alarm - points[0][0]:.0f} s" if verdict.alarms else "never"
    error = f"{forecast_error(rate, verdict):.1%}" if leaks else ""
    return name, f"{points[-1][0] - points[0][0]:.0f} s", alarm, error


def main(seeds="80"):
    dense = f"the same, sampled every {DENSE} s or less"
    for kinds, row, head in (
        (
            LEAKS,
            leak_row,
            ("leak", "flagged when due", "forecast within 15 %", dense, "median delay", "flapped"),
        ),
        (HEALTHY, healthy_row, ("healthy", "ever flagged", dense)),
        (LOOKALIKES, lookalike_row, ("growth that ends", "flagged", "twice", "still at the end")),
    ):
        table(head, *(row(*each) for each in judged(kinds, int(seeds)).items()))
    rows = (recorded_row(*each) for each in curves.recorded("").items())
    table(("program", "recorded for", "flagged", "forecast error"), *rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
