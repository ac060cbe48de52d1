"""`gpuvitals test` on a real card, in about a minute."""

import json
import os
import re
import subprocess
import sys
import time

import pytest

from gpuvitals.cards.driver.module import module_holders
from gpuvitals.model.host import Paths
from tests.gpu import planted
from tests.support.daemon import started
from tests.support.programs import gpuvitals, wait_for

pytestmark = pytest.mark.gpu

BIT = f"wrong bits {1 << planted.BIT:#04x} at address {planted.ADDRESS:#x}"


def test_a_healthy_card_passes():
    done = gpuvitals("test", "0", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert not any(test["warning"] for test in json.loads(done.stdout)["cards"][0]["tests"])


@pytest.mark.parametrize("value", ["0", "0,77", "{uuid:.12}", "77,0", "-1", ""])
def test_visible_devices_choose_the_cards_that_cuda_shows(value):
    query = ["nvidia-smi", "-i", "0", "--query-gpu=uuid", "--format=csv,noheader"]
    uuid = subprocess.check_output(query, text=True).strip()
    env = {"CUDA_VISIBLE_DEVICES": value.format(uuid=uuid)}
    program = "import ctypes; exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    shown = subprocess.run([sys.executable, "-c", program], env=os.environ | env).returncode == 0
    done = gpuvitals("test", "--json", env=env)
    assert done.returncode == (0 if shown else 2), done.stdout + done.stderr
    assert (uuid in done.stdout, "names no card" in done.stderr) == (shown, not shown)


@pytest.mark.parametrize(
    ("fault", "failures"),
    [
        ("bit", {"memory": f"{BIT} in memory"}),
        ("sm", {"fp32": f"wrong results on SM {planted.SM}"}),
        ("copy", {"copy_to_card": f"{BIT} in a copy to the host and back"}),
    ],
)
def test_a_planted_fault_is_found_and_located(fault, failures):
    command = [sys.executable, planted.__file__, fault, "test", "0", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1, done.stdout + done.stderr
    tests = json.loads(done.stdout)["cards"][0]["tests"]
    assert {t["test"]: t["detail"] for t in tests if t["result"] != "passed"} == failures


def test_its_own_xid_fails_it_and_the_failure_is_a_verdict(daemon):
    command = [
        sys.executable,
        planted.__file__,
        "pointer",
        "test",
        "0",
        "--state.dir",
        daemon.state,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    print(done.stdout)
    assert done.returncode == 1 and "CUDA_ERROR_ILLEGAL_ADDRESS" in done.stdout, done.stderr
    assert re.search(r"failed +errors +Xid 31", done.stdout)
    assert daemon.scrape().value("gpu_action_reason", gpu=0, reason="test_failed") == 1
    assert daemon.json("/api/v1/tasks")["tasks"] == []


def test_a_card_that_waits_for_a_reset_is_not_kept_open(tmp_path):
    """A machine may hide the count of clients, the log or processes, so the test gives them."""
    (procfs := tmp_path / "proc").mkdir()
    for name in "driver", "sys", "stat", "meminfo", "uptime":
        (procfs / name).symlink_to(f"/proc/{name}")
    (kmsg := tmp_path / "kmsg").touch()
    (count := tmp_path / "sys/module/nvidia/refcnt").parent.mkdir(parents=True)
    count.write_text("1\n")
    paths = "--path.sysfs", tmp_path / "sys", "--path.procfs", procfs, "--kmsg.path", kmsg
    with started(tmp_path, "serve", *paths) as daemon:

        def open_files():
            pids = daemon.process.pid, *(child.pid for child in daemon.children())
            return [each for each in module_holders(Paths()) if int(each.split()[-1][:-1]) in pids]

        daemon.wait_value("nvml_up", 1)
        assert open_files()
        command = [sys.executable, planted.__file__, "pointer", "test", "0"]
        subprocess.run([*command, "--state.dir", daemon.state], capture_output=True, timeout=60)
        daemon.wait_value("nvml_state", 1, state="paused", timeout=45)
        wait_for(lambda: not open_files())
        assert daemon.scrape().value("gpu_action", gpu=0, action="reset_gpu") == 1
        time.sleep(1)  # until the daemon has taken the count
        count.write_text("9\n")
        daemon.wait_value("nvml_up", 1)
        assert open_files()


def test_older_architectures_get_their_known_answers():
    """A card also runs the kernels of older ones, which checks the layouts of their registers."""
    program = """if True:
        from gpuvitals.platform.driver import open_cuda
        from gpuvitals.selftest import arithmetic, cuda, runner

        device = cuda.Device(api := cuda.Cuda(open_cuda()), 0)
        capability = 10 * device.attribute(cuda.MAJOR) + device.attribute(cuda.MINOR)
        for unit in arithmetic.UNITS:
            if unit.module.runs_on(capability, api.version):
                measured = runner.Arithmetic(device, unit).test()
                print(unit.module.architecture, unit.name, "wrong" if measured.wrong else "right")
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert {line.split()[-1] for line in done.stdout.splitlines()} == {"right"}


def test_a_card_with_a_process_is_skipped():
    program = """if True:
        from gpuvitals.platform.driver import open_cuda
        from gpuvitals.selftest import cuda

        cuda.Device(cuda.Cuda(open_cuda()), 0)
        input("ready\\n")
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as job:
        job.stdout.readline()
        done = gpuvitals("test", "0")
        job.communicate("\n")
    assert done.returncode == 2 and "it is in use by" in done.stdout, done.stdout + done.stderr


def test_the_daemon_keeps_the_result_and_does_not_charge_the_cards_holder(tmp_path):
    (jobs := tmp_path / "jobs").mkdir()
    with started(tmp_path, "serve", "--allocations.dir", jobs) as daemon:
        uuid = daemon.json("/api/v1/status")["cards"][0]["uuid"]
        (jobs / uuid).write_text(f"77 {os.getuid()}\n")
        daemon.wait_value("gpu_allocated", 1, task="77")
        done = daemon.command("test", "0", "--duration", "4s", env={"SLURM_JOB_ID": "77"})
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        scrape = daemon.wait(lambda each: (each.value("owner_allocated_seconds_total") or 0) > 9)
        print(done.stdout, *re.findall(r"(?m)^gpuvitals_(?:test|owner).*", daemon.get("/metrics")))
        assert scrape.value("test_passed", gpu=0) == 1
        assert scrape.value("test_score", gpu=0, test="memory") > 1e10
        assert daemon.json("/api/v1/tasks")["tasks"] == []
        assert scrape.value("owner_busy_seconds_total") == 0
        joules, watts = scrape.value("owner_energy_joules_total"), scrape.value("power_limit_watts")
        assert joules < 0.4 * watts * scrape.value("owner_allocated_seconds_total")
