"""A week's churn in a few minutes, against the real daemon on eight simulated cards.

A day is 3,000 tasks, 1,500 Xids, a scrape for every 15 s, 150 looks at the page and the API, and
five crashes of the NVML child. It exits with 1 if memory, descriptors or threads are not flat.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.measure import family, pss_mib, scrape
from gpuvitals.model.text import MIB
from gpuvitals.simulator.cards import H100, Client
from gpuvitals.simulator.machine import Machine
from tests.support.daemon import watching
from tests.support.programs import wait_for

WAVES, TASKS, XIDS, SCRAPES, CRASHES = 75, 40, 20, 77, 5  # waves a day; the next three, a wave
FLAT_MIB = 2


def wave(machine, daemon, pids):
    """End all tasks, and start new ones that then fault."""
    for card in machine.cards:
        for pid in card.clients:
            machine.processes.end(pid)
    new = list(itertools.islice(pids, TASKS))
    for pid in new:
        if pid % 2:
            machine.processes.boinc(pid, "example.org", f"app-{pid % 50}", f"result-{pid}")
        else:
            machine.processes.kubernetes(pid, "team", f"pod-{pid}", "main")
    for index in range(8):
        with machine.changing(index) as card:
            card.clients = {pid: Client((500 + pid % 999) * MIB) for pid in new[index::8]}
    wait_for(lambda: f'pid="{new[-1]}"' in scrape(daemon.url)[1], 90)
    for number, pid in enumerate(new[:XIDS]):
        machine.xid(number % 8, 31, pid)
    for _ in range(SCRAPES):
        scrape(daemon.url)
    daemon.get("/")
    daemon.get("/api/v1/tasks")


def crash(daemon):
    """Kill the child, and spare the wait: crashes this close together would be backed off from."""
    daemon.children()[0].kill()
    daemon.command("pause")
    daemon.command("pause", "--resume")
    daemon.wait_value("nvml_up", 1)


def footprint(daemon):
    scrape_now = daemon.wait(lambda s: s.all("sm_active_ratio") and len(daemon.children()) == 1)
    processes = family(daemon.process.pid)
    return (
        pss_mib(daemon.process.pid),
        min(sum(map(psutil.Process.num_fds, processes)) for _ in range(50)),
        min(sum(map(psutil.Process.num_threads, processes)) for _ in range(50)),
        len(scrape_now.samples),
        sum(file.lstat().st_size for file in daemon.state.iterdir()) / MIB,
    )


def main():
    print(f"| day | PSS, MiB | descriptors | threads | series | store, MiB |\n{'|---' * 6}|")
    days, pids = [], itertools.count(1000)
    with tempfile.TemporaryDirectory() as folder:
        machine = Machine(Path(folder) / "machine", [H100] * 8)
        with watching(machine) as daemon:
            for day in range(1, 8):
                for number in range(WAVES):
                    if number % (WAVES // CRASHES) == 0:
                        crash(daemon)
                    wave(machine, daemon, pids)
                days.append(footprint(daemon))
                print("| {} | {:.1f} | {} | {} | {} | {:.1f} |".format(day, *days[-1]), flush=True)
            daemon.wait_value("kernel_events_total", 7 * WAVES * XIDS, kind="xid")
    # The first days fill the bounded histories.
    filled, last = days[2], days[-1]
    flat = last[0] - filled[0] < FLAT_MIB and last[1] <= filled[1] and last[2] <= filled[2]
    print("Flat since the third day." if flat else "NOT flat since the third day.")
    return int(not flat)


if __name__ == "__main__":
    sys.exit(main())
