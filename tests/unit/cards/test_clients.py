"""Who opens the driver while the daemon has released it."""

import pytest

from gpuvitals.cards.driver import clients
from gpuvitals.simulator.cards import H100
from gpuvitals.simulator.machine import Machine


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path, [H100])


@pytest.mark.parametrize(
    ("counts", "found"),
    [([0, 5, 5, 5], [2]), ([0, 0, 5, 0, 0], []), ([6, 0, 0, 2, 3, 3], [4, 5]), ([4, 4, 4], [])],
)
def test_only_a_rise_of_the_count_that_lasts_is_a_new_program(machine, counts, found):
    watch, seen = clients.DriverClients(machine.host.paths), []
    assert watch.look(released=False) == ""
    for files in counts:
        machine.host.set_open_files(files)
        seen.append(watch.look(released=True))
    assert [number for number, client in enumerate(seen) if client == "program"] == found


@pytest.mark.parametrize(
    ("user", "flag", "seconds", "client"),
    [
        ("root", "-r", 180, "reset"),
        ("root", "--gpu-reset", 180, "reset"),
        ("root", "--loop=1", 180, ""),
        ("demo", "-r", 180, ""),
        ("root", "-r", -1, ""),
    ],
)
def test_only_a_recent_reset_of_roots_counts(machine, monkeypatch, user, flag, seconds, client):
    monkeypatch.setattr(clients, "SMI_SECONDS", seconds)
    machine.processes.plain(10, "nvidia-smi", user, arguments=["nvidia-smi", "-i", "0", flag])
    watch = clients.DriverClients(machine.host.paths)
    assert (watch.look(released=False), watch.look(released=True)) == ("", client)


@pytest.mark.parametrize("hidden", ["processes", "count"])
def test_a_sandbox_can_hide_the_clients(machine, hidden):
    watch, procfs = clients.DriverClients(machine.host.paths), machine.host.paths.procfs
    assert watch.are_visible()
    if hidden == "count":
        machine.host.remove("sys/module/nvidia/refcnt")
    else:
        (procfs / "self/ns").mkdir(parents=True, exist_ok=True)
        (procfs / "self/ns/pid").symlink_to("pid:[4026532000]")
    assert not watch.are_visible()
