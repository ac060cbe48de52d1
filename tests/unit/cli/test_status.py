import click

from gpuvitals.api.status import Allocation
from gpuvitals.cli.status import report_lines
from gpuvitals.cli.terminal import wrap
from gpuvitals.model.owner import Owner
from gpuvitals.model.text import zoned_time
from gpuvitals.outputs.documents import status_document
from tests.support.scenes import NOW, card, snapshot, task, through_json, verdict

UNIT = "h1_1621.45_O2C02Cl4In0__O2MDFV2h_VelaJr1_1622.10Hz_47_1"


def lines(columns=None, **changes):
    text = "\n".join(report_lines(through_json(status_document(snapshot(**changes)))))
    return click.unstyle(wrap(text, columns)).splitlines()


def test_a_failure_leads_with_what_happened_and_has_its_evidence_and_advice_apart():
    died = task(UNIT, running=False, ended=NOW - 60, outcome="host_oom", evidence="the log says so")
    title, evidence, advice = lines(history=(died,))[:3]
    assert title == f"WARNING: A task was ended by the host's OOM killer: {UNIT}"
    assert evidence.startswith(f"  It ended on {zoned_time(NOW - 60, '%b %d %H:%M:%S')}. ")
    assert evidence.endswith("The log says so.")
    assert advice.startswith("  Give the task more")
    narrow = lines(80, history=(died,))
    assert (narrow[1], max(map(len, narrow)) <= 80) == (f"  {UNIT}", True)


def test_a_card_shows_no_uuid_and_an_action_only_if_it_needs_one():
    text = "\n".join(lines(cards=(card(0), card(1, verdict=verdict()))))
    assert text.startswith("PROBLEM: GPU 1: Xid 79")
    assert (text.count("action: "), "action: reboot" in text, "GPU-" in text) == (1, True, False)


def test_the_count_of_running_tasks_is_that_of_the_pages_list():
    tasks = task("job", 0), task("job", 1), task("other", 1), task("Xorg", desktop=True)
    assert lines(cards=(card(0), card(1)), tasks=tasks)[0].endswith("2 tasks are running.")


def test_a_card_names_the_jobs_that_hold_it_even_with_no_process():
    job, pod = Owner("slurm", "", "77", user="ada"), Owner("kubernetes", "", "ml/a/main")
    held = ("GPU-0", "", job), ("GPU-2", "1", job), ("GPU-2", "2", job), ("GPU-2", "3", pod)
    allocations = tuple(Allocation(*each, NOW) for each in held)
    text = "\n".join(lines(cards=(card(0), card(1), card(2)), allocations=allocations))
    assert [each.splitlines()[2:] for each in text.split("\n\n")[1:]] == [
        ["  held by Job 77 (user ada)"],
        [],
        ["  held by Job 77 (user ada), ml/a/main"],
    ]
