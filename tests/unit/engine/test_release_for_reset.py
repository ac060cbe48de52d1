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
    show(node, counts_clients=True)
    return node


@pytest.fixture
def released(node):
    node.log(node.line(1, 119))
    assert states(node, 20) == ["ok"] * 14 + ["paused"] * 6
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


def test_top_and_a_kernel_that_would_not_show_a_new_job_keep_the_driver(node):
    show(node, counts_clients=False)
    show(top := Node(), counts_clients=True)
    for each in node, top:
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
    for _ in range(5):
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
    show(released, new_client="nvidia-smi")
    assert set(states(released, 120)) == {"paused"}
    show(released, new_client="program")  # persistence mode is turned on again
    show(released, new_client="")
    assert states(released, 11) == ["paused"] * 9 + ["ok", "paused"]


def test_a_monitor_that_keeps_running_nvidia_smi_does_not_blind_the_daemon(released):
    show(released, new_client="nvidia-smi")
    assert "ok" in states(released, 600)


def test_a_reset_that_the_readings_show_ends_it(node):
    node.values[1] |= {UNCORRECTED_ERRORS: 1, "persistence_mode": 1}
    assert states(node, 20)[-1] == "paused"
    node.values[1][UNCORRECTED_ERRORS] = 0
    node.wait(300)
    assert (set(states(node, 30)), node.problems) == ({"ok"}, [])


@pytest.mark.parametrize("end", [Pause(600), Acknowledge(("1",))])
def test_only_the_counts_of_errors_are_kept_and_only_while_the_reset_is_awaited(node, end):
    node.values[1] |= {UNCORRECTED_ERRORS: 1, "persistence_mode": 1}
    assert states(node, 20)[-1] == "paused"
    card = node.snapshot.cards[1]
    assert (card.values, card.last_errors) == ({}, {UNCORRECTED_ERRORS: 1})
    node.apply(end)
    node.wait(5)
    assert node.snapshot.cards[1].last_errors == {}


def test_a_count_of_errors_that_the_release_would_zero_is_kept(node):
    node.values[1] |= {UNCORRECTED_ERRORS: 1, "persistence_mode": 0}
    assert (set(states(node, 60)), node.action(1)) == ({"ok"}, "reset_gpu")


def test_a_card_that_hangs_is_still_named(node):
    node.log(node.line(1, 119))
    node.apply(
        Lost("GPU-0"), NvmlStatus("ok", started=node.check.nvml.started, hung=frozenset({0}))
    )
    before = sorted(node.problems)
    node.skip(15)
    node.apply()
    assert (node.snapshot.nvml.state, sorted(node.problems)) == ("paused", before)
    assert "gpu_down" in before


def test_a_driver_that_hangs_is_not_taken_for_an_idle_one(node):
    node.log(node.line(1, 119))
    node.apply(NvmlStatus("hung", "no answer"))
    assert set(states(node, 60)) == {"hung"}


def test_ack_ends_it(released):
    released.apply(Acknowledge(("1",)))
    assert set(states(released, 60)) == {"ok"}


def test_the_cards_are_read_after_a_pause_as_after_our_own_reset(released):
    released.apply(Pause(600))
    assert not released.snapshot.nvml.for_reset
    released.apply(Pause(0))
    assert states(released, 16) == ["ok"] * 14 + ["paused"] * 2


def test_a_mismatch_is_not_hidden_as_a_pause(released):
    show(released, nvml=Library("/usr/lib/libnvidia-ml.so.1", "590.48.01"))
    assert set(states(released, 30)) == {"mismatch"}
