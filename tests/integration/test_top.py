import getpass
import json
import re
import signal
import socket
from dataclasses import replace
from math import nan

import psutil
import pytest

from gpuvitals.model.text import GIB
from tests.support import scenes
from tests.support.cluster import SILENT, cluster
from tests.support.daemon import watching
from tests.support.programs import gpuvitals, wait_for
from tests.support.tmux import terminal
from tests.support.web import serving

SECRET = "--token=hunter2"
COLOUR = re.compile(r"\x1b\[(?:\d+;)*[349][0-8][;m]")


def train(machine, pid=4321, gpu=0, job=77, user="research"):
    machine.processes.slurm(pid, job, user=user)
    (machine.folder / f"proc/{pid}/cmdline").write_text(f"python\0[red]x.py\x1b[2J\0{SECRET}\0")
    machine.allocate(gpu, pid, 2 * GIB)


def test_one_frame_with_no_daemon(pc):
    train(pc)
    done = gpuvitals("top", "--simulation", pc.folder, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and "no daemon" in done.stdout.split("\n")[0]
    script = r"\[red\]x.py\ufffd\[2J"
    assert re.search(rf"job 77 {script} +4321 research +2048M .*{script} {SECRET}", done.stdout)
    assert "gpuvitals.daemon.monitor" in done.stderr
    assert not re.findall(
        r"\| +(textual|structlog|asyncio|ssl|sqlite3)$", done.stderr, re.M
    )  # slow
    (child,) = pc.nvml_starts()  # the one that was started early
    assert not psutil.pid_exists(child)


def test_the_daemon_is_used_and_a_command_line_stays_on_its_machine(pc):
    train(pc)
    with watching(pc) as daemon, socket.create_server(("127.0.0.1", 0)) as silent:
        daemon.wait(lambda scrape: scrape.all("task_info"))
        local = daemon.command("top", "--path.procfs", pc.folder / "proc").stdout
        assert local.startswith("DEMO") and SECRET in local and len(pc.nvml_starts()) == 1
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        urls = "--url", address, "--url", daemon.url
        done = gpuvitals("top", *urls, "--path.procfs", pc.folder / "proc")
        assert f"NO ANSWER {address}" in done.stdout and "job 77" in done.stdout
        assert SECRET not in done.stdout + daemon.get("/api/v1/status")


def test_a_demo_is_never_shown_unasked(pc, tmp_path):
    home = {"XDG_STATE_HOME": str(tmp_path)}
    with watching(pc, env={**home, "GPUVITALS_STATE_DIR": ""}):
        assert "(demo: " in gpuvitals("status", env=home).stdout.split("\n")[0]
        (machine,) = json.loads(gpuvitals("top", "--json", env=home).stdout)["machines"]
    assert not (machine["demo"] or machine["daemon"])


@pytest.mark.slow
def test_the_live_view(server):
    train(server)
    train(server, 4400, 5, 88, getpass.getuser())
    with terminal() as tmux:
        tmux.run("top", "--simulation", server.folder)
        assert tmux.wait("job 77", "job 88").count("H100") == 8
        assert COLOUR.search(tmux.screen("-e"))
        server.allocate(0, 4321, 40 * GIB)
        server.fall_off_bus(3)
        tmux.wait("40.0G", "PROBLEM GPU 3")
        tmux.press("Down", "Enter")
        tmux.wait("pid 4400", "[red]x.py")
        tmux.press("m")
        tmux.wait("job 88", gone="job 77")
        tmux.press("m", "/", "research", "Enter", "s")
        tmux.wait("job 77", "[by MEM] [filter: research]", gone="job 88")
        tmux.tmux("resize-window", "-x", 150, "-y", 40)
        assert len(tmux.wait("COMMAND", SECRET).splitlines()) == 40
        tmux.press("?")
        tmux.wait("show only my tasks")
        tmux.press("q")
        tmux.wait("status 0")
    assert not any(map(psutil.pid_exists, server.nvml_starts()))


@pytest.mark.slow
def test_a_hung_driver_does_not_freeze_the_screen(pc):
    with terminal() as tmux:
        tmux.run("top", "--simulation", pc.folder, "--nvml.timeout", "2s", before="NO_COLOR=1")
        tmux.wait("0.0/6.0G")
        with pc.changing() as card:
            card.overrides["*"] = "hang"
        tmux.wait("PROBLEM", gone="0.0/6.0G")
        assert not COLOUR.search(tmux.screen("-e"))
        tmux.press("?")
        tmux.wait("Keys")


@pytest.mark.slow
def test_the_whole_screen_returns_after_a_suspension(pc):
    with terminal() as tmux:
        tmux.run("top", "--simulation", pc.folder)
        tmux.wait("RTX 2060")
        tmux.press("C-z")
        tmux.wait("Stopped", gone="RTX 2060")
        tmux.press("fg", "Enter")
        tmux.wait("RTX 2060", "q quit")


@pytest.mark.slow
def test_a_silent_machine_delays_no_other_and_one_that_stops_is_marked(pc):
    with terminal() as tmux, socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with watching(pc) as daemon:
            tmux.run("top", "--url", address, "--url", daemon.url)
            tmux.wait(f"Waiting for {address}", "RTX 2060")
            tmux.wait(f"NO ANSWER {address}", "RTX 2060")
        tmux.wait("Connection refused", gone="RTX 2060")


@pytest.mark.slow
def test_the_live_view_shows_a_machine_under_two_names_once():
    with serving() as site, serving() as other, terminal(rows=40) as tmux:
        other.snapshot = replace(other.snapshot, hostname="cellar")
        names = f"127.0.0.1:{site.port}", f"localhost:{site.port}", f"127.0.0.1:{other.port}"
        tmux.run("top", *(f"--url={name}" for name in names))
        assert tmux.wait("attic", "cellar", gone="Waiting for").count("RTX 3070") == 2
        other.snapshot = replace(other.snapshot, hostname="garage")
        tmux.wait("attic", "garage", gone="cellar")
        tmux.press("g")
        tmux.wait("2 of 2 machines")


@pytest.mark.slow
def test_the_live_view_outlasts_an_answer_that_is_not_valid():
    with serving() as site, terminal() as tmux:
        well = site.snapshot
        tmux.run("top", "--url", f"127.0.0.1:{site.port}")
        tmux.wait("RTX 3070")
        site.snapshot = replace(well, cards=(scenes.card(used=10**400),))
        tmux.wait("NO ANSWER", gone="RTX 3070")
        site.snapshot = replace(well, cards=(scenes.card(values={"utilization_ratio": nan}),))
        tmux.wait("RTX 3070", gone="NO ANSWER")


@pytest.mark.slow
def test_top_lets_go_of_the_driver_when_a_daemon_starts(pc):
    state = pc.folder.with_name("pc-daemon") / "state"
    with terminal() as tmux:
        tmux.run("top", "--simulation", pc.folder, "--state.dir", state)
        tmux.wait("no daemon", "0.0/6.0G")
        (child,) = pc.nvml_starts()
        with watching(pc):
            tmux.wait("RTX", gone="no daemon")
            wait_for(lambda: not psutil.pid_exists(child))
        tmux.wait("no daemon", "0.0/6.0G")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["C-c", signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_the_terminal_is_restored(ending, tmp_path):
    with terminal() as tmux:
        tmux.run("top", "--demo", before=f"stty -g >{tmp_path}/before; TMPDIR={tmp_path}")
        tmux.wait("DEMO", "H100")
        if ending == "C-c":
            tmux.press(ending)
        else:
            psutil.Process(int(tmux.variable("pane_pid"))).children()[0].send_signal(ending)
        tmux.wait(f"status {0 if ending == 'C-c' else 128 + ending}")
        assert (tmux.variable("alternate_on"), tmux.variable("cursor_flag")) == ("0", "1")
        tmux.press(f"clear; stty -g | cmp - {tmp_path}/before; echo same $?", "Enter")
        tmux.wait("same 0")
    assert not list(tmp_path.glob("gpuvitals-demo-*"))


@pytest.mark.slow
def test_commands_fit_80_columns(server):
    train(server)
    server.fall_off_bus(3)
    with watching(server) as daemon, terminal(rows=200) as tmux:
        daemon.wait_value("gpu_up", 0, gpu=3)
        server.upgrade_libraries("590.10.01")
        assert max(map(len, daemon.command("status").stdout.split("\n"))) > 80
        for arguments in (
            ["status", "--state.dir", daemon.state],
            ["top", "--once", "--state.dir", daemon.state],
            ["doctor", "--simulation", server.folder],
            ["pause", "--state.dir", daemon.state],
            ["profile"],
            ["serve", "--help"],
        ):
            tmux.run(*arguments)
            wait_for(lambda: re.search(r"^status \d", tmux.screen(), re.M))
            lines = tmux.screen("-J").split("\n")  # joins what the terminal had to fold
            assert max(len(line.rstrip()) for line in lines) <= 80, "\n".join(lines)
            tmux.press("clear", "Enter")
            tmux.wait(gone="status")


@pytest.mark.slow
def test_a_piped_list_of_many_machines_is_a_live_grid():
    machines = {f"n{n:02}": scenes.snapshot(hostname=f"n{n:02}") for n in range(1, 41)}
    machines["n17"] = scenes.troubled_server()
    with cluster(machines) as at, terminal() as tmux:
        tmux.run("top", "--url.file=-", before=f"echo '{at}n[01-40]' |")
        tmux.wait("39 of 40 machines are healthy", "node17: GPU 3 needs a reboot", " n40 ")
        tmux.press("Enter")
        tmux.wait("llama-70b", gone="39 of 40")
        machines["n17"] = scenes.snapshot()
        tmux.press("Escape")
        tmux.wait("40 of 40")
        tmux.press("q")
        tmux.wait("status 0")
        machines["n17"] = SILENT
        tmux.run("status", f"--url={at}n[01-40]", "--url.timeout=10m")
        tmux.wait(f"Asked 39 of 40 machines. Waiting for {at}n17")
        tmux.press("C-c")
