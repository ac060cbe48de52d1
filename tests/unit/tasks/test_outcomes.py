"""How each task ended, with the engine driven directly."""

from dataclasses import replace

import pytest

from gpuvitals.cards.nvml.reports import Lost
from gpuvitals.detectors import Detectors
from gpuvitals.faults.events import ProcessDeath
from gpuvitals.model.text import GIB
from gpuvitals.outputs.summary import summary
from gpuvitals.tasks.inputs import TaskExit
from gpuvitals.tasks.outcomes.outcome import ProgramError
from gpuvitals.tasks.task import HISTORY_LENGTH
from tests.support.curves import EINSTEIN
from tests.support.engine import DAY, job
from tests.support.past import flight_records_of, kill, stored_node

RESULT = replace(job("r_0", kind="boinc"), app_name_known=True)
NO_MEMORY = ProgramError("out_of_memory")


@pytest.fixture
def node(tmp_path):
    """Job 4242 has been running for a while on card 0, as pid 10."""
    with stored_node(tmp_path) as node:
        node.allocate(0, 10, GIB)
        node.wait(100)
        yield node


def ended(node, name="4242"):
    return next(task for task in node.snapshot.tasks.history if task.owner.task == name)


def die(node, kind, pid=10, process="python", **fields):
    node.log(deaths=(ProcessDeath(kind, pid, process, node.now.wall, **fields),))


EVIDENCE = {
    "own Xid": (lambda n: n.log(n.line(0, 31, pid=10)), "xid", "Xid 31 (GPU page fault) on GPU 0"),
    "own Xid 43": (lambda n: n.log(n.line(0, 43, pid=10)), "xid", "Xid 43"),
    "another rank's": (lambda n: n.log(n.line(1, 31, pid=9, owner=job())), "xid", "on GPU 1"),
    "Xid of no one": (lambda n: n.log(n.line(0, 13)), "xid", "names no process"),
    "card": (lambda n: n.log(n.line(0, 48)), "card_fault", "Xid 48"),
    "card, another's pid": (lambda n: n.log(n.line(0, 119, pid=5)), "card_fault", "Xid 119"),
    "contained error": (lambda n: n.log(n.line(0, 94, pid=10)), "card_fault", "Xid 94"),
    "OOM killer": (lambda n: die(n, "host_oom"), "host_oom", "python (pid 10)"),
    "its worker": (lambda n: die(n, "host_oom", 11, owner=job()), "host_oom", "pid 11"),
    "segfault": (lambda n: die(n, "segfault", process="worker"), "crashed", "segfault"),
    "its thread": (lambda n: die(n, "segfault", 17, owner=job()), "crashed", "pid 17"),
    "exit 0": (lambda n: n.apply(TaskExit("slurm", "4242", 0)), "finished", "Slurm reports exit"),
    "exit 3": (lambda n: n.apply(TaskExit("slurm", "4242", 3)), "failed", "status 3"),
    "SIGSEGV": (lambda n: n.apply(TaskExit("slurm", "4242", 0, 11)), "crashed", "signal 11"),
    "nothing": (lambda n: None, "unknown", "no fault"),
    "another's Xid": (lambda n: n.log(n.line(0, 13), n.line(0, 43, pid=5)), "unknown", "no fault"),
    "another card": (lambda n: n.log(n.line(1, 48)), "unknown", "no fault"),
    "a notice": (lambda n: n.log(n.line(0, 45, pid=10), n.line(0, 63)), "unknown", "no fault"),
    "another's death": (lambda n: die(n, "host_oom", 11), "unknown", "no fault"),
    "another's segfault": (lambda n: die(n, "segfault", 11, "vim"), "unknown", "no fault"),
    "another job": (lambda n: n.apply(TaskExit("slurm", "42", 1)), "unknown", "no fault"),
}


@pytest.mark.parametrize("first", ["evidence", "end"])
@pytest.mark.parametrize("case", EVIDENCE)
def test_the_outcome_follows_the_evidence_in_either_order_and_is_stored(node, case, first):
    give, outcome, words = EVIDENCE[case]
    steps = [lambda: give(node), lambda: node.end(0, 10)]
    for step in steps if first == "evidence" else reversed(steps):
        step()
        node.skip(0.5)
    task = ended(node)
    assert task.outcome == outcome and words in task.evidence
    assert ("task_failed" in node.problems) == (outcome not in ("finished", "unknown"))
    kill(node)
    node.restart()
    assert ended(node) == task


def test_a_task_that_ended_unseen_did_not_end_before_its_fault(node):
    kill(node)
    node.processes[0].clear()
    node.restart(away=5)
    fault = node.line(0, 48)
    node.log(fault)
    node.wait(30)
    assert (ended(node).outcome, ended(node).ended) == ("card_fault", fault.time)


def test_a_fault_that_a_task_outlived_did_not_end_it(node):
    node.log(node.line(0, 48))
    node.wait(600)
    node.end(0, 10)
    assert ended(node).outcome == "unknown"


def test_a_segfault_is_not_put_on_a_namesake(node):
    node.allocate(0, 11, GIB, job("other"))
    die(node, "segfault", 11)
    node.end(0, 10)
    assert ended(node).outcome == "unknown"


@pytest.mark.parametrize("logged", [True, False])
def test_a_card_that_falls_ends_its_tasks_and_still_names_them(node, logged):
    node.skip(4)
    node.apply(Lost("GPU-0"))
    if logged:
        node.log(node.line(0, 79))
    task = ended(node)
    assert task.outcome == "card_fault" and ("Xid 79" if logged else "vanished") in task.evidence
    assert node.snapshot.problems[0].tasks == (job(),)


def test_a_fault_just_before_the_machine_went_down_is_found_after_the_boot(node):
    node.log(node.line(0, 31, pid=10, process="python"))
    kill(node)
    node.reboot()
    assert ended(node).outcome == "xid"


def test_a_script_that_exits_with_0_hides_no_xid(node):
    node.log(node.line(0, 31, pid=10))
    node.end(0, 10)
    node.apply(TaskExit("slurm", "4242", 0))
    assert ended(node).outcome == "xid" and "exit status 0" in ended(node).evidence


def test_a_jobs_status_is_that_of_its_last_step_on_all_cards(node):
    node.end(0, 10)
    node.wait(600)
    for gpu in 0, 1:
        node.allocate(gpu, 20 + gpu, GIB)
    node.wait(100)
    node.end(0, 20)
    node.apply(TaskExit("slurm", "4242", 1))
    node.end(1, 21)
    assert [task.outcome for task in node.snapshot.tasks.history] == ["failed", "failed", "unknown"]
    assert [p.severity for p in node.snapshot.problems if p.problem == "task_failed"] == ["info"]


def test_a_second_attempt_that_succeeds_leaves_the_first_ones_xid(node):
    for pid in 20, 21:
        node.allocate(1, pid, GIB, RESULT)
        node.wait(20)
        if pid == 20:
            node.log(node.line(1, 31, pid=pid))
        node.end(1, pid)
        node.wait(5)
    node.apply(TaskExit("boinc", "r_0", 0))
    assert [task.outcome for task in node.snapshot.tasks.history] == ["finished", "xid"]


def fill(node, owner, pid=20):
    for size in 20, 50, 79:
        node.skip(1)
        node.allocate(1, pid, size * GIB, owner)
    node.end(1, pid)


@pytest.mark.parametrize("kind", ["process", "slurm", "kubernetes", "boinc"])
def test_any_task_that_runs_out_of_memory_is_the_headline_for_a_day(node, kind):
    fill(node, job("big", kind=kind))
    if kind != "boinc":
        assert summary(node.snapshot).state == "ok"  # a guess wakes no one
        assert node.snapshot.problems[0].title.endswith("big likely ran out of memory")
        node.apply(TaskExit(kind, "big", 1, error=NO_MEMORY))
    assert node.problems == ["task_failed"]
    node.wait(40)
    (record,) = flight_records_of(node.folder, "GPU-1")
    assert max(level for _, level in record.series["memory_used_bytes"]) == 79 * GIB
    node.wait(DAY - 700, every=3600)
    likely = "likely " if kind == "boinc" else ""
    assert summary(node.snapshot).title.endswith(f"big {likely}ran out of memory")
    node.wait(720, every=720)
    assert "task_failed" not in node.problems


def test_a_failed_task_gets_its_card_as_soon_as_the_driver_has_named_the_card(node):
    fill(node, job("big"))
    detectors = Detectors({})
    unnamed = tuple(replace(card, uuid="") for card in node.snapshot.cards)
    detectors.with_problems(replace(node.snapshot, cards=unnamed))
    (problem,) = detectors.with_problems(node.snapshot).problems
    assert problem.gpu == 1 and "ran on GPU 1" in problem.detail


def test_an_exit_status_of_0_takes_a_suspicion_back(node):
    fill(node, RESULT)
    node.apply(TaskExit("boinc", "r_0", 0))
    node.wait(20)
    task = ended(node, "r_0")
    assert (task.outcome, task.suspected_oom, node.problems) == ("finished", False, [])
    assert {app.suspected_ooms for app in node.snapshot.tasks.apps} == {0}


@pytest.mark.parametrize("status", [0, 1])
def test_a_failure_stays_in_sight_however_many_tasks_follow(node, status):
    fill(node, job("big"))
    node.apply(TaskExit("slurm", "big", 1, error=NO_MEMORY))
    for pid in range(100, 100 + 2 * HISTORY_LENGTH + 10):
        node.allocate(1, pid, GIB, job(str(pid)))
        node.skip(1)
        node.end(1, pid)
        node.apply(TaskExit("slurm", str(pid), status))
    for _ in "running", "restarted":
        assert summary(node.snapshot).title == "Job big ran out of memory"
        node.restart()


@pytest.mark.parametrize(
    ("card", "jumps_first", "outcome"),
    [(6144, False, "out_of_memory"), (6144, True, "out_of_memory"), (8192, False, "unknown")],
)
def test_a_task_is_judged_again_once_its_apps_need_is_known(bench, card, jumps_first, outcome):
    bench.cards["A"] = card
    bench.sample()
    first, second = bench.process("first"), bench.process("second")
    for level in EINSTEIN[:-2]:
        bench.wait(2)
        bench.hold(first, level)
        bench.hold(second, level)
    if jumps_first:
        bench.hold(first, EINSTEIN[-2])
    bench.end(second)
    assert bench.task("second").outcome == "unknown"
    bench.climb(first, EINSTEIN[-2:])
    bench.wait(60)
    assert bench.task("second").outcome == outcome
    bench.end(first)
    bench.restart()
    bench.wait(15)
    app = bench.app()
    assert (app.suspected_ooms, app.tasks_fit) == ((1, 1) if card == 6144 else (0, 2))
    assert [task.outcome for task in bench.tracker.history()] == ["unknown", outcome]


@pytest.mark.parametrize(
    ("reports", "error"),
    [
        ([(1, None), (1, NO_MEMORY)], "out_of_memory"),
        ([(1, NO_MEMORY), (1, None)], "out_of_memory"),
        ([(1, None), (2, NO_MEMORY)], None),
    ],
)
def test_an_error_counts_after_another_jobs_epilog_has_sent_the_bare_status(node, reports, error):
    node.end(0, 10)
    for status, reported in reports:
        node.apply(TaskExit("slurm", "4242", status, error=reported))
    assert (ended(node).exit_status, ended(node).error) == (1, error)
