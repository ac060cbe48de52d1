import json
import subprocess
import sys
import time

import pytest

from gpuvitals.model.host import Paths
from gpuvitals.sources.owners.resolver import Owners
from tests.support.boinc import ACCOUNT_KEY, APP, PROJECT, RESULT, boinc_task
from tests.support.privileges import NOBODY, as_user

READER = """
import dataclasses, json, sys
from gpuvitals.model.host import Paths
from gpuvitals.sources.owners.resolver import Owners
print(json.dumps(dataclasses.asdict(Owners(Paths()).identify(int(sys.argv[1]), 0).owner)))
"""


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boinc")
    with boinc_task(folder) as pids:
        written = (folder / "slots/0/init_data.xml").read_text()
        assert ACCOUNT_KEY in written
        assert "decoy" in written
        yield pids


def test_the_task_is_named_from_the_clients_own_files(task):
    for pid in task:
        owner = Owners(Paths()).identify(pid, time.monotonic()).owner
        assert (owner.kind, owner.project, owner.app, owner.task) == ("boinc", PROJECT, APP, RESULT)


@pytest.mark.parametrize("capabilities", [(), ("CAP_SYS_PTRACE", "CAP_DAC_READ_SEARCH")])
def test_another_user_reports_what_it_can_see(capabilities, task):
    wrapper, child = task
    command = [*as_user(NOBODY, capabilities), sys.executable, "-c", READER, str(child)]
    owner = json.loads(subprocess.check_output(command))
    assert (owner["kind"], owner["project"]) == ("boinc", PROJECT)
    if capabilities:
        assert (owner["app"], owner["task"], owner["hint"]) == (APP, RESULT, "")
    else:
        assert (owner["app"], owner["task"]) == ("search.sh", f"search.sh-{wrapper}")
        assert "CAP_SYS_PTRACE" in owner["hint"]
