import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from gpuvitals.cli.main import cli
from tests.support.programs import REPOSITORY, need

FOLDER = REPOSITORY / "deploy/compose"
MONITORING = {"prometheus", "alertmanager", "grafana"}


def services(*arguments):
    command = [need("docker-compose"), *arguments, "config", "--format=json"]
    clean = {name: value for name, value in os.environ.items() if not name.startswith("COMPOSE_")}
    return json.loads(subprocess.check_output(command, cwd=FOLDER, env=clean))["services"]


def mounts(service):
    return {m["target"]: Path(m["source"]) for m in service["volumes"] if m["type"] == "bind"}


@pytest.fixture(scope="module")
def demo():
    return services("--profile=demo")


def test_by_default_it_watches_the_real_cards():
    found = services()
    assert found.keys() == {"gpuvitals", *MONITORING}
    daemon = found["gpuvitals"]
    assert daemon["pid"] == "host"
    assert daemon["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert all(mount["read_only"] for mount in daemon["volumes"] if mount["type"] == "bind")
    assert daemon["environment"].keys() < {p.envvar for p in cli.get_command(None, "serve").params}


def test_the_demo_takes_the_daemons_place_and_needs_nothing_of_the_host(demo):
    assert demo.keys() == {"demo", *MONITORING}
    assert not demo["demo"].keys() & {"deploy", "devices", "pid", "volumes", "cap_add"}
    assert demo["demo"]["networks"]["default"]["aliases"] == ["gpuvitals"]


def test_ports_are_published_on_loopback_only(demo):
    assert {port["host_ip"] for each in demo.values() for port in each["ports"]} == {"127.0.0.1"}


def test_prometheus_accepts_its_files_as_they_are_mounted(demo, tmp_path):
    for target, source in mounts(demo["prometheus"]).items():
        shutil.copy(source, tmp_path / Path(target).relative_to("/etc/prometheus"))
    command = [need("promtool"), "check", "config", tmp_path / "prometheus.yml"]
    assert "rules found" in subprocess.check_output(command, text=True)
    assert mounts(demo["alertmanager"])["/etc/alertmanager/alertmanager.yml"].is_file()


def test_grafana_finds_its_dashboards_and_its_data_source(demo):
    mounted = mounts(demo["grafana"])

    def provisioned(kind):
        [file] = (mounted["/etc/grafana/provisioning"] / kind).iterdir()
        return yaml.safe_load(file.read_text())

    [provider] = provisioned("dashboards")["providers"]
    assert list(mounted[provider["options"]["path"]].glob("*.json"))
    [source] = provisioned("datasources")["datasources"]
    assert demo["grafana"]["environment"][source["url"].lstrip("$")] == "http://prometheus:9090"
