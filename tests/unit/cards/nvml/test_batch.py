"""How long each report may wait in the child."""

import pytest

from gpuvitals.cards.nvml.child.batch import Batch
from gpuvitals.cards.nvml.reports import GpuProcess, Memory, Readings
from gpuvitals.model import intervals
from gpuvitals.model.text import GIB, MIB

SENT_AT = 100.0


def memory(used, pids=(10,)):
    holders = tuple(GpuProcess(pid, used // len(pids)) for pid in pids)
    return Memory(0.0, "GPU-0", "", 80 * GIB, 0, used, holders)


@pytest.mark.parametrize(
    ("report", "fixed_rate", "wait"),
    [
        (memory(GIB + 200 * MIB), False, intervals.ROUND),
        (memory(GIB + 200 * MIB), True, intervals.JUMP_BATCH),
        (memory(2 * GIB), False, intervals.JUMP_BATCH),
        (memory(GIB + 2 * MIB, pids=(10, 11)), False, 0),
        (Readings("GPU-0", {}), False, 0),
    ],
)
def test_only_slow_growth_waits_for_the_round(report, fixed_rate, wait):
    sent = []
    batch = Batch(sent.append, fixed_rate)
    batch.add([memory(GIB)])
    batch.send(SENT_AT)
    batch.add([report])
    assert max(batch.due, SENT_AT) == SENT_AT + wait
    batch.send(batch.due)
    assert sent[-1] == [report]
