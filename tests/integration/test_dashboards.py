"""The committed dashboards, and their queries against a real Prometheus."""

import re
import time
from dataclasses import replace
from itertools import combinations

import pytest
import yaml

from gpuvitals.faults.events import XidCount
from tests.support import fleet, scenes, web
from tests.support.daemon import started
from tests.support.grafana import HASTY, View, dashboards, demo_choices, panels, queries
from tests.support.programs import REPOSITORY, unavailable, wait_for
from tests.support.prometheus import address, prometheus, scraping

BOARDS = dashboards()
FOLDER = REPOSITORY / "dashboards"


def test_the_committed_files_are_what_the_generator_writes():
    try:
        from dashboards.files import generate
    except ModuleNotFoundError as error:
        unavailable(f"needs {error.name}, which needs Python 3.11")
    committed = {file.name: file.read_text() for file in FOLDER.glob("*.json")}
    assert generate() == committed, "run: python -m dashboards"


def test_provisioning_gives_the_dashboards_a_prometheus():
    def load(kind):
        return yaml.safe_load((FOLDER / "provisioning" / kind / "gpuvitals.yml").read_text())

    (source,) = load("datasources")["datasources"]
    (provider,) = load("dashboards")["providers"]
    for board in BOARDS.values():
        assert board["templating"]["list"][0]["query"] == source["type"]
    assert provider["options"]["path"] in (REPOSITORY / "docs" / "fleet.md").read_text()


@pytest.mark.parametrize("name", BOARDS)
def test_panels_are_described_and_do_not_overlap(name):
    for panel in panels(BOARDS[name]):
        assert panel["description"]
        assert panel["datasource"]["uid"] == "${datasource}"
        assert panel["type"] == "table" or panel["fieldConfig"]["defaults"]["unit"]
    cells = [
        {(x, y) for x in range(p["x"], p["x"] + p["w"]) for y in range(p["y"], p["y"] + p["h"])}
        for p in (panel["gridPos"] for panel in BOARDS[name]["panels"])
    ]
    assert max(x for each in cells for x, _ in each) == 23
    assert not any(one & other for one, other in combinations(cells, 2))


def test_an_annotations_query_is_where_each_of_grafanas_runners_looks():
    (note,) = BOARDS["machine"]["annotations"]["list"]
    assert (note["expr"], note["step"]) == (note["target"]["expr"], note["target"]["interval"])


def test_links_lead_from_fleet_to_machine_to_task_and_set_variables_that_exist():
    by_uid = {board["uid"]: name for name, board in BOARDS.items()}
    hops = set()
    for name, board in BOARDS.items():
        for panel in panels(board):
            for uid, query in re.findall(r"/d/([\w-]+)\?([^']*)", str(panel)):
                hops.add((name, by_uid[uid]))
                variables = {v["name"] for v in BOARDS[by_uid[uid]]["templating"]["list"]}
                columns = panel["transformations"][-1]["options"]["indexByName"]
                assert set(re.findall(r"var-(\w+)=", query)) <= variables & set(columns)
    assert {
        ("fleet", "machine"),
        ("machine", "tasks"),
        ("faults", "machine"),
        ("fleet", "job"),
    } <= hops


def failing_rules(server, but=None):
    groups = (group for group in server.api("rules")["groups"] if group["name"] != but)
    return [rule["name"] for group in groups for rule in group["rules"] if rule["health"] != "ok"]


@pytest.mark.slow
def test_every_query_finds_something_in_the_demo(tmp_path):
    with (
        started(tmp_path / "pc", "demo", "--machine", "pc") as pc,
        started(tmp_path / "server", "demo", "--machine", "server", *HASTY) as big,
        prometheus(tmp_path, scraping(address(pc), address(big), job="any-name")) as server,
    ):
        empty = {
            (name, title): query
            for name, board in BOARDS.items()
            for title, query in queries(board).items()
            if not (name == "fleet" and title[:-2] in fleet.PANELS)
        }

        def views(name):
            choices = demo_choices(name, address(pc), address(big))
            return [View(server, BOARDS[name], 300, 5, each) for each in choices]

        def all_found():
            for (name, title), query in list(empty.items()):
                if any(query(view) for view in views(name)):
                    del empty[name, title]
            return not empty

        wait_for(lambda: server.query("gpuvitals_gpu_action_reason"), 100)
        wait_for(all_found, 60, what=empty.keys())
        assert failing_rules(server, but=fleet.GROUP) == []  # that may not have run yet


@pytest.mark.slow
def test_the_weak_spots_of_a_fleet(tmp_path):
    with fleet.troubled_fleet(tmp_path) as server:
        view = View(server, BOARDS["fleet"], 300, 5)
        found = queries(BOARDS["fleet"]).items()
        assert all(query(view) for title, query in found if title[:-2] in fleet.PANELS)
        for title in "Machines that keep failing", "Cards that keep failing":
            assert column(view, title, "Jobs ended", "instance") == {"gpu03": 1}
        assert column(view, "Machines that keep failing", "Drains", "instance") == {"gpu03": 1}
        assert column(view, "Availability", "Repairs", "problem") == {"gpu_verdict": 1}
        ((slow,), (drift,)) = (dict(found)[f"{title} A"](view) for title in ("Slow cards", "Drift"))
        assert (slow["metric"]["instance"], slow["value"][1]) == ("gpu02", "0.25")
        assert {"instance": "gpu01", "value": "95", "usual": "96"}.items() <= drift[
            "metric"
        ].items()
        assert failing_rules(server) == []


AWKWARD = r"""a"b\x2d's (.*)|[c]/$1"""


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    """A Prometheus that scrapes what takes the demo too long, or that it has no reason to show."""
    with web.serving() as site:
        card = scenes.card()
        site.snapshot = scenes.snapshot(
            cards=(replace(card, memory=replace(card.memory, exhaustion_seconds=1200)),),
            tasks=(scenes.leaking(AWKWARD), scenes.task("a", growth_bytes_per_second=0)),
            xids=(
                XidCount(card.uuid, 31, "app", "restart_app", 1, time.time()),
                XidCount(card.uuid, 48, "hardware", "reset_gpu", 7, time.time() - 86400),
            ),
        )
        config = scraping(f"127.0.0.1:{site.port}")
        with prometheus(tmp_path_factory.mktemp("staged"), config) as server:
            for rule in "uuid:gpuvitals_memory_exhaustion:seconds", "task:gpuvitals_phase:leak":
                wait_for(lambda rule=rule: server.query(rule))
            yield server


def column(view, title, heading, key):
    (panel,) = (panel for panel in panels(view.dashboard) if panel["title"] == title)
    renamed = panel["transformations"][-1]["options"]["renameByName"]
    (target,) = (t for t in panel["targets"] if renamed.get(f"Value #{t['refId']}") == heading)
    return {row["metric"][key]: float(row["value"][1]) for row in view.run(target)}


def test_what_a_young_prometheus_shows_of_leaks_xids_and_awkward_names(staged):
    tasks = View(staged, BOARDS["tasks"], 300, 1)
    assert column(tasks, "Fastest growing tasks", "Full in", "task") == {AWKWARD: 1200, "a": -1}

    one = replace(tasks, choices={"task": AWKWARD})
    assert list(column(one, "Running tasks", "Memory", "task")) == [AWKWARD]
    for query in queries(BOARDS["tasks"]).values():
        query(one)  # a syntax error fails here

    # A first Xid counts, although its series never rose. Yesterday's do not.
    assert column(View(staged, BOARDS["faults"], 300, 1), "Codes", "Xids", "xid") == {"31": 1}


def test_a_machine_that_was_off_before_the_range_counts_only_its_new_xids(tmp_path):
    def counted(server, count, last):
        xids = (XidCount(scenes.card().uuid, 31, "app", "restart_app", count, last),)
        site.snapshot = scenes.snapshot(xids=xids)
        wait_for(lambda: server.query(f"gpuvitals_xid_errors_total == {count}"))
        return column(View(server, BOARDS["faults"], 3000, 1), "Codes", "Xids", "xid")

    with web.serving() as site, prometheus(tmp_path, scraping(f"127.0.0.1:{site.port}")) as server:
        assert counted(server, 7, time.time() - 86400) == {}
        assert counted(server, 9, time.time()) == {"31": 2}
