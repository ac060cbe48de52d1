"""The daemon releases the driver while a card waits for a reset, so that any tool can do it."""

from dataclasses import replace

import pytest

from gpuvitals.cards.driver.files import Library
from gpuvitals.cards.nvml.reports import Lost, NvmlStatus
from gpuvitals.cards.state import Pause
from gpuvitals.engine.inputs import Acknowledge
from gpuvitals.faults.verdict import UNCORRECTED_ERRORS
from gpuvitals.model.text import GIB
from gpuvitals.outputs.states import card_state
from tests.support.engine import Node


@pytest.fixture
def node():
    node = Node(releases_for_reset=True)
    show(node, clients_visible=True)
    return node


@pytest.fixture
def released(node):
    node.log(node.line(1, 119))
    assert states(node, 35) == ["ok"] * 29 + ["paused"] * 6
    return node


def show(node, **changes):
    node.host = replace(node.host, **changes)
    node.apply(node.host)


def states(node, seconds):
    """NVML's state after each second."""
    return [node.wait(1) or node.snapshot.nvml.state for _ in range(seconds)]


def test_the_verdict_stands_and_the_other_cards_are_free(released):
    assert (released.problems, released.action(1)) == (["gpu_verdict"], "reset_gpu")
    snapshot = released.snapshot
    assert [card_state(card, snapshot).name for card in snapshot.cards] == ["released", "reset_gpu"]


@pytest.mark.parametrize("xid", [None, 13, 79])
def test_cards_that_wait_for_no_reset_are_read(node, xid):
    node.log(*([node.line(1, xid)] if xid else []))
    assert set(states(node, 60)) == {"ok"}


def test_top_and_a_daemon_that_would_miss_a_job_or_an_xid_keep_the_driver(node):
    show(no_log := Node(log_up=False, releases_for_reset=True), clients_visible=True)
    show(node, clients_visible=False)
    show(top := Node(), clients_visible=True)
    for each in node, top, no_log:
        each.log(each.line(1, 119))
        assert set(states(each, 60)) == {"ok"}


def test_a_job_is_watched_to_its_end_and_the_driver_is_released_at_once(node):
    node.allocate(0, 10, GIB)
    node.log(node.line(1, 119))
    assert set(states(node, 60)) == {"ok"}
    node.end(0, 10)
    assert set(states(node, 30)) == {"paused"}
    assert [bool(task.ended) for task in node.snapshot.tasks.history] == [True]
    assert not node.snapshot.tasks.unseen


def test_errors_that_repeat_do_not_put_it_off(node):
    for _ in range(7):
        node.log(node.line(1, 119))
        node.wait(5)
    assert node.snapshot.nvml.state == "paused"


def test_a_program_that_opens_the_driver_has_time_to_take_a_card(released):
    show(released, new_client="program")
    show(released, new_client="")
    assert states(released, 16) == ["ok"] * 14 + ["paused"] * 2


def test_the_cards_are_read_for_a_moment_every_five_minutes(released):
    assert states(released, 1000).count("ok") == 3


def test_the_cards_are_not_read_during_a_reset_but_soon_after_it(released):
    released.wait(280)
    show(released, new_client="reset")
    assert set(states(released, 120)) == {"paused"}
    for client in "", "program", "":  # persistence mode is turned on again
        show(released, new_client=client)
    assert states(released, 11) == ["paused"] * 9 + ["ok", "paused"]


def test_a_tool_that_keeps_trying_does_not_blind_the_daemon(released):
    show(released, new_client="reset")
    assert "ok" in states(released, 600)


def test_a_reset_that_the_readings_show_ends_it(node):
    node.values[1] |= {UNCORRECTED_ERRORS: 1, "persistence_mode": 1}
    assert states(node, 40)[-1] == "paused"
    node.values[1][UNCORRECTED_ERRORS] = 0
    node.wait(300)
    assert (set(states(node, 30)), node.problems) == ({"ok"}, [])


@pytest.mark.parametrize("end", [Pause(600), Acknowledge(("1",))])
def test_only_the_counts_of_errors_are_kept_and_only_while_the_reset_is_awaited(node, end):
    node.values[1] |= {UNCORRECTED_ERRORS: 1, "persistence_mode": 1}
    assert states(node, 40)[-1] == "paused"
    card = node.snapshot.cards[1]
    assert (card.values, card.last_errors) == ({}, {UNCORRECTED_ERRORS: 1})
    node.apply(end)
    node.wait(5)
    assert node.snapshot.cards[1].last_errors == {}


def test_a_count_of_errors_that_the_release_would_zero_is_kept(node):
    node.values[1] |= {UNCORRECTED_ERRORS: 1, "persistence_mode": 0}
    assert (set(states(node, 60)), node.action(1)) == ({"ok"}, "reset_gpu")


def test_a_count_that_is_zeroed_while_a_row_waits_shows_no_reset(node):
    node.values[1] |= {UNCORRECTED_ERRORS: 1, "persistence_mode": 1, "row_remap_pending": 1}
    assert states(node, 40)[-1] == "paused"
    node.values[1] |= {UNCORRECTED_ERRORS: 0, "persistence_mode": 0}
    node.wait(330)
    assert node.action(1) == "reset_gpu"
    node.values[1]["row_remap_pending"] = 0
    node.wait(330)
    assert node.action(1) == "none"


def test_no_new_child_is_started_on_a_card_that_hangs(node):
    node.log(node.line(1, 119))
    hung = NvmlStatus("ok", started=node.check.nvml.started, hung=frozenset({1}))
    node.apply(Lost("GPU-1"), hung)
    assert set(states(node, 60)) == {"ok"}


def test_a_card_that_failed_to_start_keeps_that_problem(node):
    failed = replace(node.line(0, None), kind="init_failed", message="RmInitAdapter failed!")
    node.log(failed, node.line(1, 119))
    node.apply(Lost("GPU-0"))
    before = [problem.id for problem in node.snapshot.problems]
    node.skip(30)
    node.apply()
    assert node.snapshot.nvml.released_for_reset and "gpu_init_failed" in node.problems
    assert [problem.id for problem in node.snapshot.problems] == before


def test_a_warning_from_the_readings_stands_until_they_end_it(node):
    node.values[0]["throttle_active:power_brake"] = 1
    node.log(node.line(1, 119))
    node.wait(30)
    assert all(node.wait(1) or "gpu_throttled" in node.problems for _ in range(700))
    node.values[0]["throttle_active:power_brake"] = 0
    node.wait(310)
    assert node.problems == ["gpu_verdict"]


def test_a_card_that_leaves_the_bus_is_noticed_at_once(released):
    show(released, gone=frozenset({released.cards[0].pci_bus_id}))
    assert released.action(0) == "reboot"


def test_a_driver_that_hangs_is_not_taken_for_an_idle_one(node):
    node.log(node.line(1, 119))
    node.apply(NvmlStatus("hung", "no answer"))
    assert set(states(node, 60)) == {"hung"}


def test_ack_ends_it(released):
    released.apply(Acknowledge(("1",)))
    assert set(states(released, 60)) == {"ok"}


def test_the_cards_are_read_after_a_pause_as_after_our_own_reset(released):
    released.apply(Pause(600))
    assert not released.snapshot.nvml.released_for_reset
    released.apply(Pause(0))
    assert states(released, 31) == ["ok"] * 29 + ["paused"] * 2


def test_a_mismatch_is_not_hidden_as_a_pause(released):
    show(released, nvml=Library("/usr/lib/libnvidia-ml.so.1", "590.48.01"))
    assert set(states(released, 30)) == {"mismatch"}
