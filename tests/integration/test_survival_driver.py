"""The daemon outlives what the driver does, and stays out of its way."""

import ctypes
import os
import shutil
import signal
from contextlib import contextmanager

import pytest

from gpuvitals.cards.nvml.supervisor import MAX_STUCK
from gpuvitals.model.text import GIB
from gpuvitals.simulator.library import GPU_IS_LOST, NO_PERMISSION, UNKNOWN
from gpuvitals.simulator.machine import DRIVER
from tests.support.daemon import watching
from tests.support.programs import unavailable, wait_for
from tests.support.survival import has_no_readings, still_serves

pytestmark = pytest.mark.slow

NEWER = "590.48.01"
SOON = "--nvml.timeout", "2s"


def override(machine, index, answers):
    with machine.changing(index) as card:
        card.overrides = answers


def reporting(scrape):
    return {(s.labels["gpu"], s.labels["uuid"]) for s in scrape.all("temperature_celsius")}


@pytest.mark.parametrize(
    ("answers", "state"),
    [
        ({"nvmlDeviceGetMemoryInfo_v2": "hang"}, "hung"),
        ({"nvmlDeviceGetPowerUsage": "crash"}, "error"),
        ({"*": UNKNOWN}, "error"),
    ],
    ids=["hang", "crash", "unknown error"],
)
def test_nvml_fails_and_comes_back(pc, answers, state):
    pc.processes.plain(10, "trainer")
    pc.allocate(0, 10, GIB)
    with watching(pc, *SOON) as daemon:
        override(pc, 0, answers)
        scrape = daemon.wait_value("nvml_state", 1, state=state)
        assert has_no_readings(scrape) and not scrape.all("gpu_up")
        assert scrape.value("gpu_action", action="none") == 1
        still_serves(daemon, pc)
        assert daemon.command("status").returncode == (state == "hung")
        override(pc, 0, {})
        scrape = daemon.wait_value("task_memory_bytes", GIB)
        assert scrape.value("gpu_up") == 1 and scrape.value("nvml_restarts_total") >= 1
        assert len(daemon.json("/api/v1/tasks")["tasks"]) == 1
        wait_for(lambda: len(daemon.children()) == 1)


@pytest.mark.parametrize(
    ("broken", "mended", "state"),
    [
        ({"nvmlInitWithFlags": NO_PERMISSION}, {"nvmlInitWithFlags": []}, "no_permission"),
        ({"cards": []}, {"cards": [0]}, "no_cards"),
        ({"nvmlInitWithFlags": "hang"}, {"nvmlInitWithFlags": []}, "hung"),
    ],
)
def test_nvml_does_not_start_at_first(pc, broken, mended, state):
    pc.answer(broken)
    with watching(pc, *SOON) as daemon:
        scrape = daemon.wait(lambda s: s.value("nvml_restarts_total") >= 2)
        assert scrape.chosen("nvml_state", "state") == state
        assert scrape.value("gpu_info", gpu=0, uuid=pc.cards[0].uuid) == 1
        assert daemon.log().count(f"state={state}") == 1
        still_serves(daemon, pc)
        pc.answer(mended)
        daemon.wait_value("gpu_up", 1)


@contextmanager
def unkillable():
    """Gives a function that keeps a process from ever ending, as a call stuck in the driver does.

    A traced process stops at each signal, and at its exit, until its tracer lets it go on.
    """
    seize, detach, stop_at_exit, held = 0x4206, 17, 0x40, []
    ptrace = ctypes.CDLL(None).ptrace

    def hold(pid):
        if ptrace(seize, pid, None, ctypes.c_long(stop_at_exit)):
            unavailable("needs permission to trace its own grandchildren")
        held.append(pid)

    try:
        yield hold
    finally:
        for pid in held:
            os.kill(pid, signal.SIGKILL)
            if os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
                ptrace(detach, pid, None, None)


def test_children_that_cannot_be_killed_do_not_pile_up(pc):
    with watching(pc, *SOON) as daemon:
        with unkillable() as hold:
            hold(first := pc.nvml_starts()[0])
            override(pc, 0, {"*": "hang"})
            assert os.WSTOPSIG(os.waitpid(first, 0)[1]) == signal.SIGTERM
            for number in range(1, MAX_STUCK):
                hold(wait_for(lambda number=number: pc.nvml_starts()[number:])[0])
            daemon.wait_value("nvml_restarts_total", MAX_STUCK, timeout=60)
            override(pc, 0, {})
            # Even a resume, which starts a child at once, starts none now.
            assert "stuck" in daemon.command("pause").stderr
            daemon.command("pause", "--resume")
            still_serves(daemon, pc)
            assert len(daemon.children()) == len(pc.nvml_starts()) == MAX_STUCK
            assert daemon.command("status").returncode == 1
        daemon.wait_value("gpu_up", 1)
        wait_for(lambda: len(daemon.children()) == 1)


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_one_card_of_eight_is_left_out_until_it_answers(server, fault):
    with watching(server, *SOON) as daemon:
        everyone = reporting(daemon.scrape())
        override(server, 3, {"*": fault})
        scrape = daemon.wait_value("gpu_up", 0, gpu=3)
        assert everyone - reporting(scrape) == {("3", server.cards[3].uuid)}
        assert scrape.value("nvml_up") == 1 and has_no_readings(scrape, gpu=3)
        assert daemon.command("status").returncode == 1
        still_serves(daemon, server)
        override(server, 3, {})
        daemon.wait(lambda s: reporting(s) == everyone, timeout=60)
        assert daemon.command("status").returncode == 0


def test_a_card_that_hangs_from_the_start_is_left_out(server):
    override(server, 0, {"*": "hang"})
    with watching(server, *SOON) as daemon:
        assert len(reporting(daemon.wait_value("gpu_up", 0, gpu=0))) == 7


def test_when_every_card_hangs_none_is_blamed(server):
    with watching(server, *SOON) as daemon:
        for index in range(8):
            override(server, index, {"*": "hang"})
        daemon.wait_value("nvml_state", 1, state="hung")
        daemon.wait(lambda s: s.all("gpu_up") or s.value("nvml_restarts_total") >= 3)
        scrape = daemon.scrape()
        assert not scrape.all("gpu_up") and scrape.chosen("nvml_state", "state") == "hung"
        for index in range(8):
            override(server, index, {})
        daemon.wait(lambda s: len(reporting(s)) == 8, timeout=90)


def test_a_card_that_leaves_the_bus_shifts_no_numbers_even_across_a_restart(server):
    with watching(server) as daemon:
        others = reporting(daemon.scrape()) - {("2", server.cards[2].uuid)}
        override(server, 2, {"*": GPU_IS_LOST})
        scrape = daemon.wait_value("gpu_up", 0, gpu=2)
        assert reporting(scrape) == others
        assert scrape.chosen("gpu_action", "action", gpu=2) == "reboot"
        still_serves(daemon, server)
    server.host.remove_card(server.cards[2].pci_bus_id)
    server.answer({"cards": [0, 1, 3, 4, 5, 6, 7]})
    with watching(server) as daemon:
        scrape = daemon.wait_value("gpu_up", 0, gpu=2, uuid=server.cards[2].uuid)
        assert reporting(scrape) == others
        assert daemon.command("ack", "2").returncode == daemon.command("status").returncode == 0
        override(server, 2, {})
        server.answer({"cards": list(range(8))})
        server.host.restore_card(server.cards[2].pci_bus_id)
        assert daemon.wait_value("gpu_up", 1, gpu=2).chosen("gpu_action", "action", gpu=2) == "none"


def test_a_card_that_a_container_may_not_see_is_not_lost(server):
    server.answer({"cards": [5]})
    with watching(server) as daemon:
        scrape = daemon.scrape()
        assert [(s.labels["gpu"], s.value) for s in scrape.all("gpu_up")] == [("5", 1)]
        assert daemon.command("status").returncode == 0


def test_a_card_whose_permission_is_taken_away_is_not_lost(server):
    with watching(server) as daemon:
        override(server, 2, {"*": NO_PERMISSION})
        daemon.command("pause")
        daemon.command("pause", "--resume")
        assert daemon.wait_value("nvml_up", 1).value("gpu_up", gpu=2) is None
        assert daemon.command("status").returncode == 0


def test_a_card_that_sysfs_has_never_shown_has_not_left_the_bus(server):
    shutil.rmtree(
        (server.host.paths.sysfs / "bus/pci/devices" / server.cards[2].pci_bus_id).resolve()
    )
    with watching(server) as daemon:
        assert daemon.scrape().value("gpu_up", gpu=2) == 1
        assert daemon.command("status").returncode == 0


def test_the_only_card_is_lost_before_the_start(pc):
    override(pc, 0, {"*": GPU_IS_LOST})
    with watching(pc) as daemon:
        assert daemon.wait_value("gpu_up", 0).chosen("gpu_action", "action") == "reboot"


def test_an_unattended_upgrade_shows_and_the_driver_is_let_go_once_no_one_uses_it(pc):
    pc.processes.plain(10, "trainer")
    pc.allocate(0, 10, GIB)
    with watching(pc) as daemon:
        pc.upgrade_libraries(NEWER)
        scrape = daemon.wait_value("driver_mismatch", 1)
        assert scrape.value("driver_info", module_version=DRIVER, library_version=NEWER) == 1
        assert scrape.value("task_memory_bytes") == GIB and len(pc.nvml_starts()) == 1
        assert NEWER in daemon.command("status").stdout and NEWER in daemon.log()

        pc.end(10)
        assert has_no_readings(daemon.wait_value("nvml_state", 1, state="mismatch"))
        wait_for(lambda: not daemon.children())
        still_serves(daemon, pc)

        pc.unload_module()
        daemon.wait_value("nvml_state", 1, state="no_driver")
        pc.load_module(NEWER)
        scrape = daemon.wait_value("gpu_up", 1, gpu=0)
        assert scrape.value("driver_mismatch") == 0
        assert scrape.value("driver_info", module_version=NEWER, library_version=NEWER) == 1
        assert daemon.command("status").returncode == 0


def test_starts_under_a_mismatch_are_few_and_a_fix_is_seen_at_once(pc):
    pc.upgrade_libraries(NEWER)
    with watching(pc) as daemon:
        daemon.wait_value("kernel_events_total", 2, kind="api_mismatch")
        assert len(pc.nvml_starts()) == 2
        assert daemon.scrape().chosen("nvml_state", "state") == "mismatch"
        pc.upgrade_libraries(DRIVER)
        assert daemon.wait_value("nvml_up", 1).value("driver_mismatch") == 0


def test_a_frozen_machine_wakes_without_an_alarm(pc):
    with watching(pc, "--nvml.timeout", "1s") as daemon:
        (child,) = daemon.children()
        before = daemon.scrape().value("nvml_restarts_total")
        daemon.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)  # until then, a thread can answer
        child.suspend()
        with pytest.raises(TimeoutError):
            daemon.request("/metrics", timeout=4)
        daemon.process.send_signal(signal.SIGCONT)
        daemon.scrape()
        child.resume()
        pc.allocate(0, 10, GIB)
        assert daemon.wait_value("memory_used_bytes", GIB).value("nvml_restarts_total") == before
        still_serves(daemon, pc)


def test_a_pause_lets_go_of_the_driver_outlasts_a_restart_and_ends(pc):
    with watching(pc) as daemon:
        assert daemon.command("pause", "10m").returncode == 0
        assert not daemon.children()
        scrape = daemon.scrape()
        assert scrape.chosen("nvml_state", "state") == "paused"
        assert has_no_readings(scrape) and not scrape.all("gpu_up")
        still_serves(daemon, pc)
        assert daemon.command("status").returncode == 0
        daemon.process.kill()
    with watching(pc) as daemon:
        assert daemon.scrape().value("paused_until_timestamp_seconds")
        assert len(pc.nvml_starts()) == 1
        daemon.command("pause", "1s")
        assert daemon.wait_value("gpu_up", 1).value("paused_until_timestamp_seconds") is None


def test_a_sleeping_card_is_not_woken_and_an_idle_one_may_sleep(pc):
    bus = pc.cards[0].pci_bus_id
    pc.host.set_power(bus, can_sleep=True, suspended=True)
    with watching(pc) as daemon:
        scrape = daemon.wait(lambda s: s.all("check_failed"))
        assert scrape.value("gpu_asleep") == 1 and not pc.nvml_starts()
        assert not any(check.value for check in scrape.all("check_failed"))
        assert daemon.command("status").returncode == 0

        pc.processes.plain(10, "game")
        pc.allocate(0, 10, GIB)
        pc.host.set_power(bus, can_sleep=True, suspended=False)
        daemon.wait_value("task_memory_bytes", GIB, uuid=pc.cards[0].uuid)
        pc.end(10)
        assert daemon.wait_value("gpu_asleep", 1, timeout=60).value("nvml_state", state="paused")
        wait_for(lambda: not daemon.children())
