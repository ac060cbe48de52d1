"""`gpuvitals top` beside nvitop on a real card, under training, with no daemon.

python -m benchmarks.top [--seconds 30] [--peer-python PYTHON]
"""

import argparse
import fcntl
import os
import pty
import statistics
import struct
import subprocess
import sys
import termios
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

from benchmarks.measure import cpu_seconds, pss_mib
from tests.support.cuda import workload
from tests.support.programs import GPUVITALS

RUNS = 9
WARM_UP_SECONDS = 3


def seconds_of(command, pid):
    began = time.perf_counter()
    output = subprocess.check_output(command, text=True)
    assert str(pid) in output, output  # the training is on the screen
    return time.perf_counter() - began


@contextmanager
def on_a_terminal(command):
    """Gives the process, and a list of all that it has drawn."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
    environment = {**os.environ, "TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    drawn = []

    def read():
        with suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                drawn.append(chunk)

    with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as process:
        os.close(theirs)
        threading.Thread(target=read, daemon=True).start()
        try:
            yield process, drawn
        finally:
            process.terminate()


def live(commands, seconds, pid):
    """Each command's share of a core after its start, side by side; and its memory."""
    with ExitStack() as stack:
        views = [stack.enter_context(on_a_terminal(command)) for command in commands]
        time.sleep(WARM_UP_SECONDS)
        before = [cpu_seconds(process.pid) for process, _ in views]
        time.sleep(seconds)
        for process, drawn in views:
            text = b"".join(drawn).decode(errors="replace")
            assert process.poll() is None and str(pid) in text, text[-2000:]
        return [
            ((cpu_seconds(process.pid) - start) / seconds, start, pss_mib(process.pid))
            for (process, _), start in zip(views, before, strict=True)
        ]


def compare(ours, peer, seconds, pid):
    pairs = [
        (seconds_of([*ours, "--once"], pid), seconds_of([*peer, "-1"], pid)) for _ in range(RUNS)
    ]
    once = [statistics.median(times) for times in zip(*pairs, strict=True)]
    print("one frame, s:", *(f"{one:.2f}/{other:.2f}" for one, other in pairs))
    cpu, start, memory = zip(*live([ours, [*peer, "-m"]], seconds, pid), strict=True)
    print(f"{'':32}{'gpuvitals':>10}{'nvitop':>10}{'ratio':>8}")
    for name, (one, other) in {
        f"one frame, median of {RUNS}, s": once,
        "live, % of a core": [100 * share for share in cpu],
        f"live, CPU s in the first {WARM_UP_SECONDS} s": start,
        "live, PSS in MiB": memory,
    }.items():
        print(f"{name:32}{one:10.3f}{other:10.3f}{one / other:8.2f}")
    targets = {
        "one frame in 1.5 times nvitop's time": once[0] <= 1.5 * once[1],
        "less CPU in the live view": cpu[0] < cpu[1],
    }
    return [target for target, met in targets.items() if not met]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--peer-python", default=sys.executable)
    arguments = parser.parse_args()
    with workload("train") as training:
        training.hear()
        peer = [arguments.peer_python, "-m", "nvitop"]
        if missed := compare([*GPUVITALS, "top"], peer, arguments.seconds, training.pid):
            sys.exit(f"missed: {', and '.join(missed)}")


if __name__ == "__main__":
    main()
