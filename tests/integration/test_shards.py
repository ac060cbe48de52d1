"""Two shards with VictoriaMetrics and vmalert give the answers of one Prometheus."""

import re
import time
from dataclasses import replace

import pytest
import yaml

from gpuvitals.model.owner import Owner
from scripts import shard_rules
from tests.support import fleet, scenes
from tests.support.daemon import started
from tests.support.grafana import HASTY, View, dashboards, demo_choices, panels
from tests.support.programs import wait_for
from tests.support.prometheus import RULES, prometheus, silent_alertmanager
from tests.support.shards import sharded

ALL_RULES = [r for group in yaml.safe_load(RULES.read_text())["groups"] for r in group["rules"]]
RECORDS = [rule["record"] for rule in ALL_RULES if "record" in rule]
QUICK = {"victoria-metrics": ["-search.latencyOffset=2s"], "vmalert": ["-evaluationInterval=3s"]}
RANKS = fleet.NAMES[10:16]  # the last is late
BEHIND_SWITCH = fleet.NAMES[20:]
COUNTER = re.compile(r"^(gpuvitals_(?:owner|nvlink|pcie|port)_\w+_total\{.*\}) (\S+)$", re.M)


def test_each_rule_is_evaluated_by_the_shards_or_by_vmalert_and_not_by_both():
    shipped = []
    for file, text in shard_rules.files().items():
        assert file.read_text() == text, "run `make generate`"
        shipped += [rule for group in yaml.safe_load(text)["groups"] for rule in group["rules"]]
    assert sorted(shipped, key=ALL_RULES.index) == ALL_RULES


def test_no_rule_of_a_shard_reads_a_partial_answer():
    central = [rule for rule in ALL_RULES if shard_rules.needs_whole_fleet(rule)]
    read = re.findall(r"\w+:gpuvitals[\w:]+", str([r for r in ALL_RULES if r not in central]))
    assert central and read
    assert not {rule.get("record") for rule in central} & set(read)


def steady(text):
    """The scrape again and again, so that all servers get the same. Only its counters rise.

    A counter comes with each second of the last minute, so that a late scrape loses no sample.
    The servers estimate a rise in different ways if a sample at the edge of its range is missing.
    """
    start = int(time.time())

    def samples(counter):
        series, value, now = counter[1], float(counter[2]), int(time.time())
        return "\n".join(
            f"{series} {value + len(series) ** 2 * (second - start)} {second}000"
            for second in range(max(start, now - 60), now + 1)
        )

    return lambda: COUNTER.sub(samples, text).encode()


def demo_scrapes(folder):
    with (
        started(folder / "pc", "demo", "--machine", "pc") as pc,
        started(folder / "server", "demo", "--machine", "server", *HASTY) as big,
    ):
        wanted = "gpu_verdict", "task_stalled", "task_idle"
        last = big.wait(lambda s: all(s.all("problem", problem=each) for each in wanted), 150)
        return {"server": steady(last.text), "pc": steady(pc.scrape().text)}


def rank(activity):
    owner = Owner("slurm", "train", "42", user="ada", job_id="42")
    task = replace(scenes.task(activity=activity, inactive_seconds=400), owner=owner)
    return fleet.machine(tasks=(task,), load=float(activity == "stalled"))


def hastened(name, rules):
    rules = fleet.hastened(rules)
    return rules.replace(" 1s", " 3s") if name == "vmalert.yml" else rules


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    with (
        silent_alertmanager(folder) as manager,
        fleet.serving(folder, manager.address, **demo_scrapes(folder)) as (config, scrapes),
        prometheus(folder, config | {"alerting": {}}) as single,
        sharded(folder, config, hastened, QUICK) as many,
    ):
        for server in single, many.store:
            fleet.wait_for_all(server, scrapes)
        since = time.time()
        scrapes |= dict.fromkeys(BEHIND_SWITCH, fleet.machine(port_down=True))
        scrapes |= dict.fromkeys(RANKS, rank("stalled")) | {RANKS[-1]: rank("working")}
        scrapes["gpu04"] = fleet.machine(score=2e12)
        fleet.make_trouble(scrapes, single, many.store)
        wait_for(lambda: time.time() > since + 30, 40)  # the graphs' range
        yield single, many, manager


def settled(differences):
    """The rules of vmalert follow a little later."""
    deadline = time.monotonic() + 60
    while (found := differences()) and time.monotonic() < deadline:
        time.sleep(2)
    return found


def by_labels(rows):
    """Labels and values. Each server has its own moments of evaluation, so times are left out."""
    found = {}
    for row in rows:
        left_out = "__name__", "began", "period"
        labels = {k: v for k, v in row["metric"].items() if k not in left_out}
        values = [float(value) for _, value in row.get("values") or [row["value"]]]
        found[str(sorted(labels.items()))] = [
            0 if abs(value - time.time()) < 900 else value for value in values
        ]
    return found


def agree(rows, others):
    ours, theirs = by_labels(rows), by_labels(others)
    return theirs == {labels: pytest.approx(values) for labels, values in ours.items()}


@pytest.mark.slow
def test_every_rule_gives_the_same_series(both):
    single, many, _ = both

    def differences():
        rows = {name: (single.query(name), many.store.query(name)) for name in (*RECORDS, "ALERTS")}
        return {name: each for name, each in rows.items() if not agree(*each)}

    assert settled(differences) == {}
    for rule in filter(shard_rules.needs_whole_fleet, ALL_RULES):
        assert single.query(rule["record"]) if "record" in rule else single.firing(rule["alert"])


@pytest.mark.slow
def test_alertmanager_gets_the_same_alerts_also_of_a_job_and_a_switch_that_span_the_shards(both):
    single, many, manager = both

    def texts(alerts):
        return {
            str([sorted((a["labels"] | {"began": ""}).items()), sorted(a["annotations"].items())])
            for a in alerts
        }

    assert settled(lambda: texts(single.firing()) ^ texts(manager.alerts())) == set()
    sent = [alert for alert in manager.alerts() if alert["status"]["state"] == "active"]
    assert not [alert for alert in sent if alert["labels"].get("instance") in BEHIND_SWITCH]
    assert {
        f"30 machines have port_down: {', '.join(BEHIND_SWITCH)}",
        "Job 42 is stalled on gpu11, gpu12, gpu13, gpu14 and more. "
        "The likely cause is the idle rank on gpu16 GPU 0",
    } <= {alert["annotations"]["summary"] for alert in sent}
    for shard in many.shards:
        scraped = {row["metric"]["instance"] for row in shard.query("up")}
        assert scraped & set(RANKS) and scraped & set(BEHIND_SWITCH)


@pytest.mark.slow
@pytest.mark.parametrize("name", dashboards())
def test_every_dashboard_query_gives_the_same_answer(both, name):
    single, many, _ = both
    board, answered = dashboards()[name], set()
    targets = {f"{p['title']} {t['refId']}": t for p in panels(board) for t in p["targets"]}
    targets |= {note["name"]: note for note in board["annotations"].get("list", ())}
    began = int(time.time())

    def difference(title, target, choices):
        # Counters are only seconds old. Their range stays put, so that a slow shard can catch up.
        rises = re.search(r"increase\(|rate\(", target["expr"])
        seconds = (20 if rises else 600) if target.get("instant") else 4
        end = (began if rises else int(time.time())) - 6
        views = (View(s, board, seconds, 4, choices, end) for s in (single, many.store))
        ours, theirs = (view.run(target) for view in views)
        answered.update([title] if ours else [])
        if title.startswith("Availability"):  # it counts evaluations, which here come every second
            return by_labels(ours).keys() ^ by_labels(theirs).keys()
        return not agree(ours, theirs) and (ours, theirs)

    def differences():
        return {
            title: found
            for choices in demo_choices(name, "server", "pc")
            for title, target in targets.items()
            if (found := difference(title, target, choices))
        }

    assert settled(differences) == {}
    assert len(answered) > 0.8 * len(targets)
    for variable in board["templating"]["list"]:
        if variable["type"] == "query":
            choices = demo_choices(name, "server")[0]
            ours, theirs = (View(s, board, 600, 4, choices) for s in (single, many.store))
            assert sorted(ours.options(variable)) == sorted(theirs.options(variable))
