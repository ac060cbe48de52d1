"""A child process that a loop can wait for, and the memory that it shares with its parent."""

import mmap
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gpuvitals.platform.linux.process import die_with_parent, memory_file, trim_heap

if TYPE_CHECKING:
    import subprocess


class Child:
    """The child gets two more arguments, for `attach_to_parent`. `memory` starts as `shared`."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], shared: bytes) -> None:
        import subprocess  # late, since the child itself has no use for it

        descriptor = memory_file("gpuvitals-heartbeat")
        try:
            os.write(descriptor, shared)
            self.memory = mmap.mmap(descriptor, len(shared))
            self.process = subprocess.Popen(
                [*command, str(descriptor), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[descriptor],
                cwd="/",
                env=env,
                start_new_session=True,
            )
        finally:
            os.close(descriptor)
        assert self.process.stdout
        self._output = self.process.stdout
        os.set_blocking(self.fileno(), False)

    def fileno(self) -> int:
        return self._output.fileno()

    def read(self) -> bytes:
        """More of its output, or none at the end. Raises BlockingIOError if there is none now."""
        return os.read(self.fileno(), 1 << 16)

    def close(self) -> None:
        self._output.close()
        self.memory.close()


def attach_to_parent(memory: str, parent: str, size: int) -> mmap.mmap:
    """In the child, after its imports: die with the parent, and return the shared memory."""
    die_with_parent()
    if os.getppid() != int(parent):  # it ended before that call
        sys.exit(1)
    trim_heap()
    return mmap.mmap(int(memory), size)


def start_piped(command: Sequence[str], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    """Start a program that ends with this one. Reading its output never waits."""
    import subprocess

    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=env,
        start_new_session=True,  # Ctrl-C is for the daemon, which ends its child
        preexec_fn=die_with_parent,
    )
    assert child.stdout
    os.set_blocking(child.stdout.fileno(), False)
    return child
