"""The real daemon notifies a webhook."""

import pytest

from gpuvitals.simulator.cards import H100
from gpuvitals.simulator.machine import Machine
from tests.support.daemon import watching
from tests.support.programs import gpuvitals, wait_for
from tests.support.receiver import SECRET, receiver

pytestmark = pytest.mark.slow


def test_each_incident_arrives_once_across_an_outage_and_a_restart(tmp_path):
    machine = Machine(tmp_path / "machine", [H100, H100])
    with receiver() as hook:
        flags = ("--notify.url", hook.url, "--log.level", "debug")
        hook.status = 503
        with watching(machine, *flags) as first:
            machine.xid(0, 13, pid=4242)  # a program's own error
            machine.fall_off_bus(1)
            wait_for(lambda: hook.attempts)
            hook.status = 200
            wait_for(lambda: "notification sent" in first.log())
        with watching(machine, *flags) as second:
            second.wait_value("gpu_action", 1, gpu=1, action="reboot")
            machine.upgrade_libraries("590.48.01")
            wait_for(lambda: hook.messages[1:], 60)
    assert [message["title"].partition(" (demo): ")[2] for message in hook.messages] == [
        "GPU 1 needs a reboot",
        "Driver mismatch: new programs cannot start",
    ]
    assert "HTTP status 503" in first.log()
    assert SECRET not in first.log() + second.log()


def test_a_restart_loses_no_message_of_a_problem_that_has_ended(tmp_path):
    machine = Machine(tmp_path / "machine", [H100])
    with receiver() as hook, receiver() as broken:
        flags = ("--notify.url", hook.url, "--notify.url", broken.url)
        broken.status = 503
        with watching(machine, *flags) as first:
            machine.xid(0, 48)
            wait_for(lambda: "notification sent" in first.log())
            assert first.command("ack", "0").returncode == 0
            wait_for(lambda: first.log().count("notification sent") == 2)
        broken.status = 200
        with watching(machine, *flags):
            (late,) = wait_for(lambda: broken.messages)
    titles = ["GPU 0 needs a reset", "GPU 0 is cleared"]
    assert [line.partition(".")[0] for line in late["message"].splitlines()] == titles
    assert [message["title"].partition(" (demo): ")[2] for message in hook.messages] == titles


def test_send_delivers_a_report_and_names_the_url_that_fails(tmp_path):
    machine = Machine(tmp_path / "machine", [H100])
    with receiver() as hook, receiver() as broken:
        broken.status = 503
        with watching(machine, "--notify.url", hook.url, "--notify.url", broken.url) as daemon:
            sent = daemon.command("report", "--send")
            unknown = daemon.command("report", "--send", "--task", "nothing")
    assert sent.returncode == 1
    assert sent.stdout.splitlines() == [
        "Sent to URL 1 (json://...).",
        "Not sent to URL 2 (json://...): HTTP status 503.",
    ]
    [message] = hook.messages
    assert message["title"].endswith("(demo): Report. The card is healthy")
    assert "\nFaults: 0\n" in message["message"]
    assert (unknown.returncode, "nothing" in unknown.stderr) == (2, True)


def test_a_bad_url_stops_the_daemon_without_being_shown():
    result = gpuvitals("demo", "--web.listen-address=127.0.0.1:0", f"--notify.url=no://{SECRET}")
    assert result.returncode == 2
    assert "cannot use URL 1 (no://...)" in result.stderr
    assert SECRET not in result.stdout + result.stderr
