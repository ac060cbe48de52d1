import subprocess
import time

import pytest

from tests.support.cuda import workload

pytestmark = pytest.mark.gpu

MIB = 1 << 20
INIT_DATA = """<app_init_data>
<app_name>einstein_O3AS</app_name>
<project_dir>{folder}/projects/einstein.phys.uwm.edu</project_dir>
<result_name>h1_0100.80_O3AS_0</result_name>
<slot>0</slot>
</app_init_data>
"""


def held_by(pid):
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = dict(line.split(", ") for line in subprocess.check_output(query, text=True).splitlines())
    return int(rows[str(pid)]) * MIB


def test_an_opencl_task_in_a_boinc_slot_has_its_peak_and_ramp(daemon, tmp_path):
    slot = tmp_path / "boinc/slots/0"
    slot.mkdir(parents=True)
    (slot / "init_data.xml").write_text(INIT_DATA.format(folder=tmp_path / "boinc"))
    labels = {"kind": "boinc", "app": "einstein_O3AS", "task": "h1_0100.80_O3AS_0"}
    with workload("einstein", cwd=slot) as program:
        steps = [float(program.hear()[0]) for _ in range(12)]
        scrape = daemon.wait_value("task_phase", 1, timeout=90, phase="steady", **labels)
        held = held_by(program.pid)
    peak, ramp = (
        scrape.value(f"task_{n}", **labels) for n in ("memory_peak_bytes", "ramp_seconds")
    )
    print(f"peak {peak / MIB} MiB of {held / MIB}; ramp {ramp} s of {steps[-1] - steps[0]:.1f}")
    assert held > 3295 * MIB
    assert peak == pytest.approx(held, rel=0.02)
    assert ramp == pytest.approx(steps[-1] - steps[0], abs=2)


@pytest.mark.timeout(600)
def test_a_leak_is_flagged_and_forecast_and_training_is_not(daemon):
    """The leak is sized to fill the card in under six minutes, and runs until CUDA refuses it."""
    capacity = daemon.scrape().value("memory_total_bytes", gpu=0)
    quiet = {"stderr": subprocess.DEVNULL}
    with workload("train") as trainer:
        trainer.hear()
        with workload("keep_outputs", capacity / MIB / 340, **quiet) as leaker:
            leaker.hear()
            began, flagged, forecast = time.monotonic(), None, None
            while leaker.poll() is None:
                trainer.hear()
                scrape, now = daemon.scrape(), time.monotonic()
                leaks = [
                    s.labels["task"] for s in scrape.all("task_phase", phase="leak") if s.value
                ]
                assert all(task.endswith(f"-{leaker.pid}") for task in leaks)
                if leaks and not flagged:
                    flagged, forecast = now, scrape.value("memory_exhaustion_seconds", gpu=0)
            died = time.monotonic()
        assert trainer.poll() is None
    assert flagged, f"not flagged in {died - began:.0f} s"
    print(f"flagged after {flagged - began:.0f} s")
    print(f"forecast {forecast:.0f} s, and it died {died - flagged:.0f} s later")
    assert flagged - began < 300
    assert forecast == pytest.approx(died - flagged, rel=0.15)
