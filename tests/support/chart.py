"""The Helm chart, rendered by the real helm."""

import subprocess

import yaml

from tests.support.programs import REPOSITORY, need

CHART = REPOSITORY / "deploy/helm/gpuvitals"
VALUES_FILES = sorted(CHART.glob("values*.yaml"))
EXTRAS = "--set=podMonitor.enabled=true,prometheusRule.enabled=true,dashboards.enabled=true"


def helm(*arguments, check=True):
    done = subprocess.run([need("helm"), *map(str, arguments)], capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def render(*arguments, chart=CHART):
    """The release's objects, by kind."""
    objects = {}
    text = helm("template", "gpuvitals", chart, *arguments).stdout
    for each in filter(None, yaml.safe_load_all(text)):
        objects.setdefault(each["kind"], []).append(each)
    return objects
