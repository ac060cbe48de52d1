"""The bill and the report of many machines."""

import csv
import io
import json
from datetime import datetime, timezone

import pytest

from gpuvitals.model.errors import UserError
from gpuvitals.model.text import GIB
from tests.support.cluster import cluster, nodes, run
from tests.support.engine import job
from tests.support.past import ask

BUSY, IDLE = (
    {"utilization_ratio": load, "power_watts": 500.0, "temperature_celsius": 40 + 30 * load}
    for load in (1.0, 0.0)
)
OLD = b"""{"error": "'until' is not one of by, since"}"""


def date(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """Two hours of use. Only gpu1 has a price, gpu2's card idles, and no one uses gpu3."""
    folder = tmp_path_factory.mktemp("cluster")
    with (
        nodes(folder, ["gpu1"], energy_price=0.5) as priced,
        nodes(folder, ["gpu2", "gpu3"]) as others,
    ):
        found = priced | others
        for name, node in found.items():
            node.restart(away=-node.now.wall % 3600)
            node.values = [IDLE if name == "gpu2" else BUSY, BUSY]
        found["gpu1"].allocate(0, 1, GIB, job("1", "ana"))
        found["gpu1"].allocate(1, 2, GIB, job("2", "=bo"))
        found["gpu2"].allocate(0, 1, GIB, job("1", "ana"))
        for name, node in found.items():
            node.wait(7200, every=20)
            if name != "gpu1":
                node.log(node.line(1, 79))
            node.restart()
        yield found


def test_the_bill_adds_up_the_machines_and_names_those_that_it_lacks(machines, capsys):
    now = machines["gpu1"].now.wall
    span = {"since": date(now - 7200), "until": date(now - 3600)}
    words = "tasks", "--by=user", *(f"--{key}={value}" for key, value in span.items())
    with cluster(machines | dict.fromkeys(("gpu4", "gpu5"), OLD)) as at:
        status, text, _ = run(capsys, *words, f"--url={at}gpu[1-5]")
        as_csv = run(capsys, *words, "--csv", f"--url={at}gpu[1-5]")
        whole = run(capsys, *words, "--json", f"--url={at}gpu[1-3]")
    assert (status, as_csv[0], whole[0]) == (2, 2, 0)
    ana, bo = (bill := json.loads(whole[1]))["sum"]["groups"]
    assert (ana["user"], bo["user"]) == ("ana", "=bo")
    figures = [ana[key] for key in ("gpu_hours", "busy_hours", "idle_hours", "busy_ratio", "cost")]
    assert figures == pytest.approx([2, 1, 1, 0.5, 0.25], abs=0.02)
    own = [ask(node, "usage", by="user", **span) for node in machines.values()]
    assert [each["document"] for each in bill["machines"]] == own
    assert bill["sum"]["total"]["gpu_hours"] == sum(each["total"]["gpu_hours"] for each in own)
    for said in text, as_csv[2]:
        assert "The sum lacks 2 of 5 machines." in said
        assert f"Missing: {at}gpu[4-5]: runs an older gpuvitals, which says: 'until' is" in said
        assert "gpu3: no use is recorded" in said and "gpu2: not in the cost" in said
    rows = list(csv.DictReader(io.StringIO(as_csv[1])))
    assert [(row["user"], float(row["gpu_hours"])) for row in rows] == [
        ("ana", ana["gpu_hours"]),
        ("'=bo", bo["gpu_hours"]),
    ]


def test_the_report_says_once_what_several_machines_have(machines, capsys):
    with cluster(machines | {"gpu4": b""}) as at:
        status, text, _ = run(capsys, "report", f"--url={at}gpu[1-4]")
        page = run(capsys, "report", "--format=html", f"--url={at}gpu[1-4]")[1]
        listed = json.loads(run(capsys, "report", "--json", f"--url={at}gpu[1-4]")[1])
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert status == 2 and lines[0].startswith("3 of 4 machines since ")
    assert {"Faults 2", "Tasks 3 running", "GPU 1: needs a reboot gpu[2-3]"} <= set(lines)
    assert sum(line.startswith("Xid 79") and line.endswith(" 2 gpu[2-3]") for line in lines) == 1
    assert f"Missing: {at}gpu4: " in text and ">gpu[2-3]</td>" in page
    assert ["document" in each for each in listed["machines"]] == [True, True, True, False]


def test_a_card_is_found_wherever_it_is(tmp_path, capsys):
    with (
        nodes(tmp_path, ["a"], cards=1) as small,
        nodes(tmp_path, ["b"]) as large,
        cluster(small | large) as at,
    ):
        urls = f"--url={at}a", f"--url={at}b"
        status, text, _ = run(capsys, "report", "--gpu=GPU-1", *urls)
        with pytest.raises(UserError, match="no machine that answers has the card '7'"):
            run(capsys, "report", "--gpu=7", *urls)
    assert status == 0 and f"Machine  {at}b" in text and f"{at}a" not in text


@pytest.mark.parametrize("words", [["tasks"], ["tasks", "--by=app"], ["report"]])
def test_with_no_answer_at_all_nothing_is_claimed(capsys, words):
    with cluster({"a1": b"", "a2": b""}) as at:
        status, text, _ = run(capsys, *words, f"--url={at}a[1-2]")
    assert status == 2 and f"Missing: {at}a[1-2]: " in text
    assert "No task" not in text and "No use" not in text
