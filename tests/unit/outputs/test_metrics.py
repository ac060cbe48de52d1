import re
from dataclasses import replace

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.openmetrics import parser as openmetrics
from structlog.testing import capture_logs

from gpuvitals.cards.readings import NVLINK_RATE
from gpuvitals.cli.daemon_flags import daemon_flags
from gpuvitals.cli.options import Duration
from gpuvitals.engine.snapshot import CardView, Snapshot
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.metrics import family
from gpuvitals.model.owner import Owner
from gpuvitals.model.problems import Problem
from gpuvitals.model.text import GIB, MIB, clean
from gpuvitals.outputs.metrics import CONTENT_TYPE, OPENMETRICS, dcgm, negotiate, render
from gpuvitals.outputs.metrics.tasks import MAX_TASKS, OTHER
from gpuvitals.tasks.outcomes.outcome import Fault
from gpuvitals.tasks.task import Identity, Pool, ProcessUse, TrackedTask
from scripts import metrics_reference
from tests.support.daemon import Scrape
from tests.support.programs import REPOSITORY
from tests.support.scenes import changed, troubled_server

PORT_UP = family("port_up", "1 when the port is up.", ("device",))
PORT_ERRORS = family("port_errors_total", "Errors of the port.", ("device",))


def scrape(*cards, **fields):
    snapshot = changed(Snapshot(Timestamp(0, 0), hostname="node", cards=cards), **fields)
    return Scrape(render(snapshot, compat_dcgm=True).decode())


def card(**fields):
    return CardView(0, "GPU-0", "0000:3b:00.0", "H100", minor=2, **{"up": True, **fields})


def process(pid, memory, **owner):
    return ProcessUse(
        Identity(pid, "python", 1, Owner("process", "python", str(pid), **owner)), memory
    )


def test_cards_whose_dcgm_labels_differ_all_keep_their_series():
    pod = process(1, GIB, pod="train-0", namespace="lab")
    free = card(values={"temperature_celsius": 30})
    held = replace(free, gpu=1, uuid="GPU-1", memory=Pool(processes=(pod,)))
    text = render(Snapshot(Timestamp(0, 0), cards=(free, held)), compat_dcgm=True).decode()
    series = re.findall(r"(?m)^DCGM_FI_DEV_GPU_TEMP{.*", text)
    assert ['pod="train-0"' in line for line in series] == [False, True]
    assert text.count("# TYPE DCGM_FI_DEV_GPU_TEMP ") == 1


@given(st.binary() | st.text(alphabet='"\\\n\r{},=# n\u2028é'))
def test_any_name_comes_back_from_a_scrape(raw):
    name = clean(raw)
    task = TrackedTask("id", "GPU-0", "", Owner("process", name, name), True, 0, memory_bytes=5)
    (sample,) = scrape(card(), tasks=(task,)).all("task_memory_bytes")
    assert (sample.labels["task"], sample.value) == (name, 5)


def test_each_family_is_in_one_piece_and_each_series_once():
    cards = [CardView(n, f"GPU-{n}", "", up=True, values={"power_watts": 70}) for n in range(3)]
    found = scrape(*cards)
    types = re.findall(r"^# TYPE (\S+)", found.text, re.M)
    series = [line.rpartition(" ")[0] for line in found.text.splitlines() if line[0] != "#"]
    assert len(types) == len(set(types)) and len(series) == len(set(series))
    assert len(found.all("power_watts")) == 3


def test_a_large_counter_keeps_its_last_digit():
    values = {"nvlink_bytes_total:tx": 2**53 - 1}
    assert scrape(card(values=values)).value("nvlink_bytes_total") == 2**53 - 1


def test_past_the_cap_the_smallest_tasks_are_summed_unless_they_are_in_trouble():
    tasks = [
        TrackedTask(
            str(n), "GPU-0", "", Owner("boinc", "app", str(n)), True, 0, memory_bytes=n, fits=n != 1
        )
        for n in range(1, MAX_TASKS + 4)
    ]
    found = scrape(card(), tasks=tuple(tasks))
    assert found.value("task_fits", task=1) == 0
    assert found.value("task_memory_bytes", task=OTHER) == 2 + 3 + 4
    assert found.value("tasks_omitted") == 3


def test_an_ended_job_counts_only_against_the_card_that_had_the_fault():
    def ended(name, outcome, uuid):
        task = TrackedTask(
            name, "GPU-0", "", Owner("slurm", "app", name), False, 0, outcome=outcome
        )
        return replace(task, memo=replace(task.memo, fault=Fault(outcome, "", uuid)))

    ends = ("1", "card_fault", "GPU-0"), ("2", "card_fault", "GPU-1"), ("3", "xid", "GPU-0")
    found = scrape(card(), tasks=tuple(ended(*each) for each in ends))
    assert [each.labels["task"] for each in found.all("task_card_fault")] == ["1"]


def test_dcgms_series_have_its_names_units_and_labels():
    holders = process(1, MIB, pod="small"), process(2, GIB, pod="big", namespace="n", container="c")
    memory = Pool(total_bytes=8 * GIB, reserved_bytes=GIB, used_bytes=2 * GIB, processes=holders)
    values = {"energy_joules_total": 1.5, "utilization_ratio": 0.57, NVLINK_RATE: 2048e3}
    found = scrape(card(memory=memory, values=values, last_xid=(79, "fell off")))
    assert re.search(r"^# TYPE DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION counter$", found.text, re.M)
    assert re.search(r"^DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION\{.*\} 1500\.0$", found.text, re.M)
    assert re.search(r"^DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL\{.*\} 2\.0$", found.text, re.M)
    assert found.value("DCGM_FI_DEV_GPU_UTIL") == 57
    assert found.value("DCGM_FI_DEV_XID_ERRORS", err_code=79, err_msg="fell off") == 79
    (free,) = found.all("DCGM_FI_DEV_FB_FREE")
    assert free.value == 5120
    assert free.labels == {
        "gpu": "0",
        "UUID": "GPU-0",
        "pci_bus_id": "00000000:3B:00.0",
        "device": "nvidia2",
        "modelName": "H100",
        "Hostname": "node",
        "hostname": "node",
        "DCGM_FI_DRIVER_VERSION": "",
        "pod": "big",
        "namespace": "n",
        "container": "c",
    }


def test_a_snapshot_that_was_not_renewed_gives_no_readings():
    stale = Snapshot(Timestamp(0, 0), cards=(card(values={"power_watts": 70}),)).without_readings()
    found = Scrape(render(stale).decode())
    assert found.all("gpu_action") and not found.all("power_watts") and not found.all("gpu_up")


def test_each_problem_is_a_series_and_only_draining_ones_fail_the_node():
    leak = Problem("task_leak", "warning", False, "A leak", gpu=0, uuid="GPU-0", subject="train")
    hung = Problem("nvml_hung", "critical", True, "NVML hangs")
    assert not scrape().all("node_ok")  # the daemon has not looked yet
    assert scrape(ready=True, problems=(leak,)).value("node_ok") == 1
    found = scrape(problems=(hung, leak))
    assert found.value("node_ok") == 0
    names = "problem", "severity", "drain", "gpu", "uuid", "subject"
    assert [(*map(s.labels.get, names), s.value) for s in found.all("problem")] == [
        ("nvml_hung", "critical", "true", "", "", "", 1),
        ("task_leak", "warning", "false", "0", "GPU-0", "train", 1),
    ]
    old = scrape(problems=(replace(hung, since=1000.5), replace(leak, since=900)))
    starts = old.all("problem_start_timestamp_seconds")
    assert [(s.labels["problem"], s.value) for s in starts] == [("nvml_hung", 1000.5)]


def test_dropped_log_lines_are_counted():
    assert scrape(log_lines_dropped=7).value("log_dropped_total") == 7


def failed(found):
    return [s.labels["collector"] for s in found.all("collector_up") if s.value == 0]


def test_a_failing_collector_costs_only_its_own_series_and_is_logged_once_an_hour():
    good = troubled_server()
    bad = changed(
        good, tasks=(*good.tasks.recent, replace(good.tasks.recent[0], peak_bytes="many"))
    )
    with capture_logs() as logs:
        for seconds in 36000, 36001, 39599, 39600:
            found = Scrape(render(replace(bad, taken=Timestamp(seconds, 0))).decode())
    assert [line["collector"] for line in logs] == ["tasks", "tasks"]
    assert failed(found) == ["tasks"]
    lost = {s.name for s in Scrape(render(good).decode()).samples} - {s.name for s in found.samples}
    assert lost and all(re.match("gpuvitals_(task|process|app)", name) for name in lost)


@pytest.mark.parametrize(
    "samples",
    [
        None,
        ((PORT_UP, ("b",), 1), (PORT_UP, (), 1)),
        ((PORT_UP, ("b", "1"), 1),),
        ((PORT_UP, (None,), 1),),
        ((PORT_UP, ("b",), "up"),),
        ((PORT_UP, ("b",), 10**400),),
        (("port_up", ("b",), 1),),
        ((PORT_UP, 1),),
    ],
)
def test_a_bad_sample_costs_only_its_collector(samples):
    found = scrape(card(), collected={"bad": samples, "good": ((PORT_UP, ("a",), 1),)})
    assert failed(found) == ["bad"]
    assert [s.labels for s in found.all("port_up")] == [{"device": "a"}]
    assert found.value("collector_up", collector="good") == found.value("gpu_up") == 1


def test_both_formats_hold_the_same_series_and_openmetrics_is_valid():
    """The two collectors share a family and a series, and one label is not valid Unicode."""
    collected = {
        "one": ((PORT_ERRORS, ("a",), 3), (PORT_UP, ("a\udcff",), 1)),
        "two": ((PORT_ERRORS, ("a",), 3), (PORT_ERRORS, ("b",), 4), (PORT_UP, ("b",), None)),
    }
    server = changed(troubled_server('a"\\é untyped'), collected=collected)
    server = replace(server, cards=(card(values={"energy_joules_total": 2}), *server.cards[1:]))
    text, strict = (
        render(server, compat_dcgm=True, content_type=kind).decode()
        for kind in (CONTENT_TYPE, OPENMETRICS)
    )
    families = {each.name: each for each in openmetrics.text_string_to_metric_families(strict)}
    assert families["DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"].type == "unknown"
    assert [s.value for s in families["gpuvitals_port_errors"].samples] == [3, 4]
    assert [s.labels for s in families["gpuvitals_port_up"].samples] == [{"device": "a?"}]
    assert failed(Scrape(text)) == []
    assert re.findall(r"(?m)^\w.*", text) == re.findall(r"(?m)^\w.*", strict)


@pytest.mark.parametrize(
    ("accept", "usually", "with_dcgm"),
    [
        ("", CONTENT_TYPE, CONTENT_TYPE),
        ("text/html,*/*;q=0.8", CONTENT_TYPE, CONTENT_TYPE),
        ("text/plain;version=1.0.0;escaping=dots", CONTENT_TYPE, CONTENT_TYPE),
        ("application/openmetrics-text;version=\0;;=", CONTENT_TYPE, CONTENT_TYPE),
        ("application/openmetrics-text", OPENMETRICS, OPENMETRICS),
        ("application/openmetrics-text;version=1.0.0;escaping=dots", OPENMETRICS, OPENMETRICS),
        ("application/openmetrics-text;version=1.0.0,*/*;q=0.1", OPENMETRICS, CONTENT_TYPE),
    ],
)
def test_the_format_follows_the_accept_header(accept, usually, with_dcgm):
    assert (negotiate(accept), negotiate(accept, compat_dcgm=True)) == (usually, with_dcgm)


def test_the_reference_is_up_to_date():
    assert metrics_reference.PAGE.read_text() == metrics_reference.page(), "run `make generate`"


def test_the_docs_name_every_dcgm_series_and_every_flag():
    names = [f"`{name.removeprefix('DCGM_FI_')}`" for name in (*dcgm.FIELDS, *dcgm.TEXTS)]
    assert [n for n in names if n not in (REPOSITORY / "docs/fleet.md").read_text()] == []
    flags = [f"`{flag.opts[0]}`" for flag in click.command()(daemon_flags(lambda: None)).params]
    assert [f for f in flags if f not in (REPOSITORY / "docs/commands.md").read_text()] == []


@pytest.mark.parametrize(
    ("text", "seconds"), [("100ms", 0.1), ("1h30m", 5400), ("1.5s", 1.5), ("45", 45), (" 2m ", 120)]
)
def test_durations(text, seconds):
    assert Duration("0s", "1d").convert(text, None, None) == seconds


@pytest.mark.parametrize("text", ["", "s", "-1s", "5 minutes", "nan", "1e3", "2d", "²", "1s5"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(click.BadParameter):
        Duration("0s", "1d").convert(text, None, None)
