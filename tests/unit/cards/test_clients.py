"""Who opens the driver while the daemon has released it."""

import pytest

from gpuvitals.cards.driver import clients
from gpuvitals.simulator.cards import H100
from gpuvitals.simulator.machine import Machine


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path, [H100])


def test_only_a_rise_of_the_count_while_it_is_released_is_a_new_program(machine):
    watch, seen = clients.Clients(machine.host.paths), []
    for released, files in (False, 0), (False, 3), (True, 6), (True, 0), (True, 2), (True, 2):
        machine.host.open_driver(files)
        seen.append(watch.look(released))
    assert seen == ["", "", "", "", "program", ""]


@pytest.mark.parametrize(
    ("user", "seconds", "client"),
    [("root", 180, "nvidia-smi"), ("demo", 180, ""), ("root", -1, "")],
)
def test_only_a_recent_nvidia_smi_of_roots_may_be_a_reset(
    machine, monkeypatch, user, seconds, client
):
    monkeypatch.setattr(clients, "_RESET_SECONDS", seconds)
    machine.processes.plain(10, "nvidia-smi", user)
    watch = clients.Clients(machine.host.paths)
    assert (watch.look(released=False), watch.look(released=True)) == ("", client)
