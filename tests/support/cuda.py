"""Starting the programs of tests/gpu/workloads.py on a real card."""

import os
import subprocess
import sys
from contextlib import contextmanager

from tests.support.programs import REPOSITORY

# A Python that has PyTorch and CuPy, which the project's own environment need not.
PYTHON = os.environ.get("CUDA_PYTHON") or sys.executable
WORKLOADS = REPOSITORY / "tests/gpu/workloads.py"


class Workload(subprocess.Popen):
    def tell(self, line=""):
        self.stdin.write(f"{line}\n")
        self.stdin.flush()

    def hear(self):
        line = self.stdout.readline()
        assert line, f"{self.args[2:]} ended with {self.wait()}"
        return line.split()


@contextmanager
def workload(*arguments, **settings):
    """Run one, and kill it at the end."""
    command = [PYTHON, WORKLOADS, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Workload(command, **pipes, **settings) as program:
        try:
            yield program
        finally:
            program.kill()
