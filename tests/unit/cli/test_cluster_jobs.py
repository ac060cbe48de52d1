"""One job on many machines, in `tasks` and `report --task`."""

import csv
import io
import json

import pytest
from msgspec.structs import replace

from gpuvitals.model.errors import UserError
from gpuvitals.model.text import GIB
from gpuvitals.tasks.inputs import LateRank, NcclStatus
from gpuvitals.tasks.outcomes.outcome import ProgramError
from tests.support.activity import looping, play
from tests.support.cluster import cluster, nodes, run
from tests.support.engine import job
from tests.support.exits import WatchingNode
from tests.support.jobs import TRAIN, Workstation, rank

NAMES = "gpu1", "gpu2", "gpu3"
LOST, TIMEOUT = ProgramError("peer_lost"), ProgramError("collective_timeout")


@pytest.fixture
def machines(tmp_path):
    """Job 42 runs on both cards of each, as the pids 100 and 101."""
    with nodes(tmp_path, NAMES, WatchingNode) as found:
        for node in found.values():
            for gpu in 0, 1:
                node.allocate(gpu, 100 + gpu, 9 * GIB, job("42", "ana"))
        yield found


@pytest.fixture
def command(capsys):
    def command(machines, *words):
        with cluster(machines) as at:
            status, out, _ = run(capsys, *words, *(f"--url={at}{name}" for name in machines))
        assert status == (2 if any(isinstance(m, bytes) for m in machines.values()) else 0)
        return out

    return command


@pytest.fixture
def findings(command):
    def findings(machines):
        """What both commands say of job 42. Only the report has the problems that have ended."""
        [found] = json.loads(command(machines, "tasks", "--json"))["jobs"]
        [full] = json.loads(command(machines, "report", "--task=42", "--json"))["jobs"]
        assert full == found or not found["running"]
        for key, text in found["findings"].items():
            assert full["findings"][key].split()[:3] == text.split()[:3]
        for said, words in (found, ["tasks"]), (full, ["report", "--task=42"]):
            text = command(machines, *words)
            assert all(each in text for each in (*said["findings"].values(), "gpu[1-3]"))
        return found["state"]["name"], found["findings"]

    return findings


def wait(machines, seconds):
    for node in machines.values():
        node.wait(seconds)


def test_a_job_is_one_row_and_other_tasks_keep_their_own(machines, command):
    other = WatchingNode()
    other.allocate(0, 7, GIB, job("42", "bo"))
    for name in "gpu2", "gpu3":
        machines[name].allocate(1, 8, GIB, job("python-8", "ana", "process"))
    rows = [line.split() for line in command(machines | {"x": other}, "tasks").splitlines()[2:]]
    assert sorted(" ".join(row[:1] + row[3:8]) for row in rows) == [
        "42 ana gpu[1-3] GPU 0-1 6",
        "42 bo node7 GPU 0 1",
        "python-8 ana gpu2 GPU 1 1",
        "python-8 ana gpu3 GPU 1 1",
    ]
    listed = list(csv.DictReader(io.StringIO(command(machines, "tasks", "42", "--csv"))))
    assert [row["machine"] for row in listed if row["user"] == "ana"] == sorted(NAMES * 2)


def test_the_rank_that_failed_first_is_not_the_one_that_left_first(machines, findings):
    wait(machines, 30)
    machines["gpu1"].exit(100, 1, LOST)
    wait(machines, 5)
    machines["gpu2"].exit(101, -11)
    wait(machines, 5)
    for node in machines.values():
        for pid in [pid for held in node.processes for pid in held]:
            node.exit(pid, -15)
    state, found = findings(machines)
    assert state == "crashed" and list(found) == ["failed_first"]
    assert found["failed_first"].startswith("gpu2 GPU 1 crashed at ")
    assert "pid 101 was ended by signal 11" in found["failed_first"]


def test_a_card_that_fell_off_the_bus_ends_the_whole_job(machines, findings, command):
    wait(machines, 30)
    machines["gpu3"].log(machines["gpu3"].line(0, 79))
    for node in machines.values():
        node.exit(100, 1, LOST)
        node.exit(101, 1, LOST)
    wait(machines, 5)
    state, found = findings(machines)
    assert state == "card_fault" and found["failed_first"].startswith("gpu3 GPU 0 was ended by")
    failed = command(machines, "report").partition("Failed jobs")[2].split("\n\n")[1].splitlines()
    assert len(failed) == 2 and "gpu[1-3]   gpu3 GPU 0  card_fault" in failed[1]


def test_after_a_timeout_the_rank_that_did_not_time_out_was_late(machines, findings):
    wait(machines, 30)
    for name, node in machines.items():
        node.exit(100, -6, TIMEOUT)
        node.exit(101, *([-15] if name == "gpu2" else [-6, TIMEOUT]))
    assert findings(machines)[1]["late"].startswith("Probably gpu2 GPU 1, ")


def test_a_machine_that_died_with_the_job_is_named(machines, command):
    wait(machines, 30)
    for node in machines.values():
        node.exit(100, 1, LOST)
        node.exit(101, 1, LOST)
    text = command(machines | {"gpu2": b""}, "report", "--task=42")
    assert "It only lost its peers" in text and "gpu[1,3]" in text
    assert [line for line in text.splitlines() if line.startswith("Missing: ") and "/gpu2:" in line]


@pytest.mark.parametrize(
    ("on_gpu2", "said"),
    [
        (("hung-nccl", "hung-host"), "The likely cause of the stall is gpu2 GPU 1 (pid 101), "),
        (("hung-host", "hung-host"), "The likely cause of the stall is gpu2 GPU 0-1, "),
        (("hung-nccl", "train"), "The other ranks wait, and the job still works on gpu2 GPU 1"),
        (("hung-nccl", "hung-nccl"), "Every card that was seen waits."),
        (
            ("hung-nccl", None),
            "The likely cause of the stall is a rank that has gone from gpu2 GPU 1",
        ),
    ],
)
def test_the_late_rank_is_found_on_any_machine(machines, findings, on_gpu2, said):
    wait(machines, 5)
    if None in on_gpu2:
        machines["gpu2"].exit(101, 0)
    for name, node in machines.items():
        programs = on_gpu2 if name == "gpu2" else ("hung-nccl",) * 2
        play(node, {gpu: looping(each) for gpu, each in enumerate(programs) if each}, 150)
    state, found = findings(machines)
    assert state == "stalled" and list(found) == ["late"] and found["late"].startswith(said)


@pytest.mark.parametrize(("slow", "said"), [((1,), "gpu3 GPU 1. "), ((0, 1), "gpu3 GPU 0-1. ")])
def test_a_slow_card_is_found_also_if_its_whole_machine_is_slow(machines, findings, slow, said):
    usual = looping("train").round() | {"throttle_active:sw_thermal": 0.0}
    hot = usual | {"clock_hertz:sm": 900e6, "throttle_active:sw_thermal": 1.0}
    for node in machines.values():
        node.values = [usual, usual]
    wait(machines, 10)
    assert findings(machines) == ("running", {})
    machines["gpu3"].values = [hot if gpu in slow else usual for gpu in (0, 1)]
    wait(machines, 80)
    text = findings(machines)[1]["slow"]
    assert text.startswith(said) and "runs at 900 MHz" in text and "Heat slows" in text
    for node in machines.values():
        node.exit(100, 0)
        node.exit(101, 0)
    state, found = findings(machines)
    assert state == "finished" and found["slow"].startswith(said)


def test_a_slower_model_is_no_slow_card(machines, findings):
    for name, node in machines.items():
        clock = {"clock_hertz:sm": 1400e6} if name == "gpu3" else {}
        node.cards = [replace(card, name="A100" if clock else "H100") for card in node.cards]
        node.values = [looping("train").round() | clock] * 2
        node.restart()
    wait(machines, 80)
    assert findings(machines) == ("running", {})


def test_a_job_that_is_requeued_is_another_run(machines, command):
    wait(machines, 30)
    for node in machines.values():
        node.exit(100, 1)
        node.exit(101, 1)
    wait(machines, 120)
    for name in "gpu1", "gpu3":
        machines[name].allocate(0, 200, GIB, job("42", "ana"))
    latest, others = command(machines, "report", "--task=42").split("Other runs with this name")
    assert "gpu[1,3]" in latest and "Failed first" not in latest
    assert "gpu[1-3] GPU 0-1  failed" in others


def test_runs_side_by_side_have_their_cards_on_all_machines(machines, command):
    machines["gpu2"].allocate(0, 7, GIB, job("43"))
    machines["gpu3"].allocate(1, 7, 20 * GIB, job("43"))
    text = command(machines, "report", "--task=42", "--task=43")
    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    assert rows["Task"] == ["42", "43"] and rows["Cards"][-2:] == ["2", "x"]
    assert "9216" in rows["Peak"] and "20480" in rows["Peak"]


def test_a_name_that_no_machine_knows_is_an_error(machines, command):
    for words in ("tasks", "43"), ("report", "--task=43"):
        with pytest.raises(UserError, match=r"no machine .* named '43'\. Missing: .*gpu9: gives"):
            command(machines | {"gpu9": b"x"}, *words)


def test_the_words_of_an_error_do_not_excuse_a_machine(machines, capsys):
    with cluster(machines | {"old": b"""{"error": "no task is named '42'"}"""}) as at:
        status, text, _ = run(capsys, "tasks", "42", f"--url={at}gpu1", f"--url={at}old")
    assert status == 2
    assert f"Missing: {at}old: runs an older gpuvitals, which says: no task is named '42'" in text


def test_a_job_on_one_of_the_machines_gets_its_whole_report(machines, command):
    machines["gpu2"].allocate(0, 7, GIB, job("43"))
    text = command(machines, "report", "--task=43")
    assert "Ramp" in text and "gpu2" in text and "Missing" not in text


@pytest.mark.parametrize(
    ("variables", "jobs"),
    [
        ({"MASTER_ADDR": "train-master-0"}, 1),
        ({"MASTER_ADDR": "10.0.0.1", "LOCAL_WORLD_SIZE": "1"}, 1),
        ({"WORLD_SIZE": "1", "PMIX_NAMESPACE": "prterun-gpu1-77@1"}, 1),
        ({"MASTER_ADDR": "localhost"}, 3),
        ({"MASTER_ADDR": "127.0.0.1"}, 3),
        ({"MASTER_ADDR": "172.17.0.2", "LOCAL_WORLD_SIZE": "3"}, 3),
    ],
)
@pytest.mark.parametrize("pods", [False, True])
def test_ranks_that_meet_are_one_job_without_a_scheduler(tmp_path, command, variables, jobs, pods):
    with nodes(tmp_path, NAMES, Workstation, cards=1) as found:
        for number, node in enumerate(found.values()):
            pid, environment = 100 + number, rank(number, 3) | variables
            if pods:
                node.proc.kubernetes(pid, "ml", f"train-{number}", "torch", "python", environment)
            else:
                node.proc.plain(pid, "python", arguments=TRAIN, environment=environment)
            node.allocate(0, pid, GIB)
        assert len(json.loads(command(found, "tasks", "--json"))["jobs"]) == jobs
        name = "ml/train-1/torch" if pods else "python-101"
        for words in ("tasks", name), ("report", "--task", name):
            [named] = json.loads(command(found, *words, "--json"))["jobs"]
            assert named["machines"] == (list(NAMES) if jobs == 1 else ["gpu2"])


@pytest.mark.parametrize("format", ["markdown", "bbcode"])
@pytest.mark.parametrize("words", [(), ("--task=42",), ("--gpu=0",)])
def test_a_report_for_a_forum_names_no_person_and_no_machine(machines, command, format, words):
    wait(machines, 70)
    machines["gpu3"].log(machines["gpu3"].line(0, 79))
    machines["gpu3"].exit(100, 1)
    text = command(machines | {"gpu9": b""}, "report", *words, f"--format={format}")
    assert "Xid 79" in text and "1 of the machines did not answer" in text
    assert not [
        name for name in ("ana", *NAMES, "gpu9", "127.0.0.1", "gpu[", "gpu\\[") if name in text
    ]


def test_nccls_answer_on_one_machine_names_the_late_rank_of_another(machines, findings):
    for node in machines.values():
        play(node, {0: looping("train"), 1: looping("train")}, 60)
        play(node, {0: looping("hung-nccl"), 1: looping("hung-nccl")}, 200)
    machines["gpu1"].apply(NcclStatus((LateRank(9, 555, "gpu7"),)))
    late = findings(machines)[1]["late"]
    assert late.endswith("NCCL reports that rank 9 (pid 555 on node gpu7) is behind.")
