"""The lines that docs/deployment.md gives for Slurm and node-problem-detector."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from gpuvitals.simulator.cards import H100
from gpuvitals.simulator.machine import Machine
from tests.support.daemon import watching
from tests.support.programs import REPOSITORY, gpuvitals

DOCS = (REPOSITORY / "docs/deployment.md").read_text()


def test_a_node_is_drained_for_a_lost_card_and_for_nothing_less(tmp_path):
    scontrol = tmp_path / "scontrol"
    scontrol.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    scontrol.chmod(0o755)
    script = re.search(r"```sh\n(#!/bin/sh\n.*?)```", DOCS, re.S)[1]
    script = script.replace("PATH=", f"PATH={tmp_path}:{Path(sys.executable).parent}:")
    [rule] = json.loads(re.search(r"```json\n(.*?)```", DOCS, re.S)[1])["rules"]
    machine = Machine(tmp_path / "machine", [H100, H100])

    with watching(machine) as daemon:
        env = {**os.environ, "SLURMD_NODENAME": "node7", "GPUVITALS_STATE_DIR": str(daemon.state)}

        def slurm():
            return subprocess.check_output(["sh", "-c", script], env=env, text=True).splitlines()

        def detector():
            return gpuvitals(*rule["args"], env=env)

        machine.xid(0, 43)
        daemon.wait_value("xid_errors_total", 1, xid=43)
        assert (slurm(), detector().returncode) == ([], 0)
        machine.fall_off_bus(1)
        daemon.wait_value("gpu_action", 0, gpu=1, action="none")
        *update, reason = slurm()
        assert update == ["update", "NodeName=node7", "State=DRAIN"]
        assert reason.startswith("Reason=gpuvitals: PROBLEM: GPU 1")
        assert detector().returncode == 1
    assert (slurm(), detector().returncode) == ([], 2)
