"""`gpuvitals reset`, on the simulator's nvidia-smi. Like the real one, it refuses an open card."""

import json
import re
import subprocess

import pytest

from gpuvitals.model.text import GIB
from gpuvitals.simulator.cards import H100
from gpuvitals.simulator.layout import nvml_folder, smi_command
from gpuvitals.simulator.machine import Machine
from tests.support.daemon import watching
from tests.support.programs import gpuvitals, wait_for


@pytest.fixture
def pair(tmp_path):
    return Machine(tmp_path / "pair", [H100] * 2)


def smi_calls(machine):
    file = machine.folder / "smi-calls"
    return file.read_text().splitlines() if file.exists() else []


def persistence(machine, index):
    answers = json.loads((nvml_folder(machine.folder) / f"card-{index}.json").read_bytes())
    return answers["nvmlDeviceGetPersistenceMode"][0]


def hold_open(machine, pid, name, index):
    machine.processes.service(pid, f"{name}.service", name)
    (files := machine.host.paths.procfs / str(pid) / "fd").mkdir(exist_ok=True)
    (files / "7").symlink_to(f"/dev/nvidia{index}")


@pytest.mark.slow
def test_the_daemon_makes_way_and_the_card_is_tested(pair):
    with watching(pair) as daemon:
        pair.xid(1, 119)
        daemon.wait_value("gpu_action", 1, gpu=1, action="reset_gpu")
        tested = daemon.command("test", "1", "--simulation", pair.folder)
        assert tested.returncode == 0 and "\nGPU 1 needs a reset. Xid 119" in tested.stdout
        done = daemon.command("reset", "1", "--simulation", pair.folder)
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.startswith("GPU 1 was reset.\nGPU 1 passed")
        assert "needs" not in done.stdout and daemon.command("status").returncode == 0
    actions = "--persistence-mode=0", "--gpu-reset", "--persistence-mode=1"
    assert smi_calls(pair) == [f"{each} --id=0000:33:00.0" for each in actions]


def another_tools_reset(machine, index):
    bus_id = f"--id={machine.cards[index].pci_bus_id}"
    for action in "--persistence-mode=0", "--gpu-reset":
        done = subprocess.run([*smi_command(machine.folder), action, bus_id], capture_output=True)
    return done.returncode


@pytest.mark.slow
def test_the_daemon_makes_way_for_another_tool_and_returns_for_a_job(pair):
    with pair.changing(1) as card:
        card.overrides["nvmlDeviceGetTotalEccErrors 1 0"] = [1]
    with watching(pair, "--compat.dcgm") as daemon:
        daemon.wait_value("gpu_action", 1, gpu=1, action="reset_gpu")
        assert another_tools_reset(pair, 1) == 255
        with pair.changing(1):
            pass  # persistence mode is on again
        scrape = daemon.wait_value("nvml_state", 1, state="paused", timeout=60)
        assert scrape.value("ecc_errors_total", gpu=1, type="uncorrected") == 1
        assert re.search(r'ECC_DBE_VOL_TOTAL{.*gpu="1".*} 1', daemon.get("/metrics"))
        assert not scrape.all("temperature_celsius")
        status = daemon.command("status")
        assert status.returncode == 1 and "so that any tool can reset one" in status.stdout
        picked = daemon.command("pick", "--simulation", pair.folder)
        assert picked.stdout.strip() == pair.cards[0].uuid, picked.stderr

        pair.processes.slurm(500, 77)
        pair.allocate(0, 500, GIB)
        daemon.wait_value("task_memory_bytes", GIB, task="77")
        pair.end(500)
        daemon.wait_value("nvml_state", 1, state="paused", timeout=60)
        wait_for(lambda: not daemon.children())

        assert another_tools_reset(pair, 1) == 0
        pair.host.set_open_files(4)  # the tool turns persistence mode on again
        wait_for(lambda: daemon.command("status").returncode == 0)
        assert daemon.scrape().value("nvml_state", state="ok") == 1


@pytest.mark.slow
def test_an_operators_pause_outlasts_the_reset(pair):
    with watching(pair) as daemon:
        pair.xid(1, 119)
        daemon.wait_value("gpu_action", 1, gpu=1, action="reset_gpu")
        until = json.loads(daemon.command("pause", "1h", "--json").stdout)["paused_until"]
        done = daemon.command("reset", "1", "--simulation", pair.folder)
        assert (done.returncode, done.stderr) == (0, "") and "needs" not in done.stdout
        nvml = json.loads(daemon.command("status", "--json").stdout)["nvml"]
        assert (nvml["state"], nvml["paused_until"]) == ("paused", pytest.approx(until, abs=1))


@pytest.mark.slow
def test_a_failed_reset_names_what_keeps_the_card_open_and_puts_all_back(pair):
    hold_open(pair, 700, "nv-hostengine", 1)
    hold_open(pair, 701, "Xorg", 0)
    with watching(pair) as daemon:
        done = daemon.command("reset", "1", "--simulation", pair.folder)
        assert done.returncode == 2 and "kept open by nv-hostengine (pid 700). " in done.stderr
        daemon.wait_value("nvml_state", 1, state="ok")
    assert persistence(pair, 1) == 1


@pytest.mark.parametrize(
    ("capability", "card", "words"),
    [
        ([9, 0], "0", "GPU 0: it is in use by Job 77 (pid 500)"),
        ([7, 0], "1", "GPU 0, which would be reset too as an NVLink peer: it is in use by Job 77"),
    ],
)
def test_a_job_on_the_card_or_on_a_peer_prevents_it(pair, capability, card, words):
    for index in range(2):
        with pair.changing(index) as each:
            each.overrides["nvmlDeviceGetCudaComputeCapability"] = capability
    pair.processes.slurm(500, 77)
    pair.allocate(0, 500, GIB)
    done = gpuvitals("reset", card, "--simulation", pair.folder)
    assert done.returncode == 2 and f"nothing was reset, because of {words}" in done.stderr
    assert smi_calls(pair) == []


@pytest.mark.parametrize("card", ["1", "all"])
def test_without_a_driver_it_says_so_and_does_not_blame_the_cards_name(pair, card):
    pair.unload_module()
    done = gpuvitals("reset", card, "--simulation", pair.folder)
    assert done.returncode == 2 and done.stderr.startswith("gpuvitals: no card can be reset: ")
    assert "gpuvitals doctor" in done.stderr and smi_calls(pair) == []
