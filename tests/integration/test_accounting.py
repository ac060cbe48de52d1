"""Accounting in the real daemon, on the simulated server."""

import csv
import json
import subprocess

from gpuvitals.model.text import GIB
from gpuvitals.simulator.cards import H100
from gpuvitals.simulator.machine import Machine
from tests.support.cluster import run
from tests.support.daemon import watching
from tests.support.programs import GPUVITALS


def test_use_by_owner_comes_from_the_daemon_and_then_from_its_store(tmp_path):
    machine, jobs = Machine(tmp_path / "server", [H100, H100]), tmp_path / "jobs"
    jobs.mkdir()
    (jobs / "1").write_text("77 0 account==physics\n")
    machine.processes.slurm(100, 4242)
    machine.allocate(0, 100, 5 * GIB)
    flags = f"--allocations.dir={jobs}", "--tasks.idle-after=1s", "--energy.price=0.3"
    with watching(machine, *flags) as daemon:
        daemon.wait_value("problem", 1, problem="gpu_allocated_idle", subject="77", gpu=1)
        daemon.wait(lambda scrape: scrape.value("task_energy_joules_total", task="4242"))
        live = json.loads(daemon.command("tasks", "--by=account", "--since=7d", "--json").stdout)
    assert {group["account"] for group in live["groups"]} == {"", "=physics"}

    def tasks(*more):
        command = [*GPUVITALS, "tasks", f"--state.dir={daemon.state}", "--by=account", *more]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    header, *_, total = tasks().splitlines()[1:]
    assert header.split() == [
        "ACCOUNT",
        "GPU-HOURS",
        "BUSY",
        "STALLED",
        "IDLE",
        "HOURS",
        "KWH",
        "COST",
    ]
    assert total.startswith("(total)")
    rows = {row["account"]: row for row in csv.DictReader(tasks("--csv").splitlines())}
    assert float(rows["'=physics"]["idle_hours"]) > 0


def test_a_machine_under_two_names_counts_once_and_its_twin_counts_too(tmp_path, capsys):
    """The twins have the same host name, cards and job."""
    twins = [Machine(tmp_path / name / "machine", [H100, H100]) for name in "ab"]
    for machine in twins:
        for gpu in 0, 1:
            machine.processes.slurm(100 + gpu, 4242)
            machine.allocate(gpu, 100 + gpu, 5 * GIB)
    with watching(twins[0]) as first, watching(twins[1]) as second:
        for daemon in first, second:
            daemon.wait(lambda scrape: len(scrape.all("task_energy_joules_total")) == 2)
        alias = first.url.replace("127.0.0.1", "localhost")
        urls = f"--url={first.url}", f"--url={alias}", f"--url={second.url}"

        def said(*words):
            status, text, _ = run(capsys, *words, *urls)
            assert status == 0
            return text

        bill = json.loads(said("tasks", "--by=user", "--json"))
        assert [f"http://{each['url']}" for each in bill["machines"]] == [first.url, second.url]
        hours = [each["document"]["total"]["gpu_hours"] for each in bill["machines"]]
        assert bill["sum"]["total"]["gpu_hours"] == sum(hours) > 0
        for words in ["tasks"], ["tasks", "4242"], ["report", "--task=4242"]:
            (job,) = json.loads(said(*words, "--json"))["jobs"]
            assert (len(job["machines"]), job["cards"]) == (2, 4)
        note = f"Note: {alias.removeprefix('http://')}: is also listed under another name"
        for words in ["status"], ["report"], ["tasks", "--by=user"]:
            assert note in said(*words)
        assert "2 machines" in said("status")
        shown = json.loads(said("top", "--json"))["machines"]
        assert [f"http://{each['url']}" for each in shown] == [first.url, second.url]
