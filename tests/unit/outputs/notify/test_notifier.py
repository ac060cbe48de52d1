import logging
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from structlog.testing import capture_logs

from gpuvitals.model.errors import UserError
from gpuvitals.model.problems import Notice
from gpuvitals.outputs.notify.destination import UrlCheck
from gpuvitals.outputs.notify.notifier import Notifier
from gpuvitals.outputs.notify.sender import RateLimit
from tests.support.programs import REPOSITORY, wait_for
from tests.support.receiver import SECRET, receiver
from tests.support.scenes import MISMATCH, card, leaking, snapshot, verdict

QUICK = RateLimit(first_retry=0.01, longest_retry=0.05)
BROKEN = snapshot(cards=(card(verdict=verdict()),))


@pytest.fixture
def hook():
    with receiver() as hook:
        yield hook


@pytest.fixture
def notifying(tmp_path):
    def start(*urls, announced=(), rate_limit=QUICK, folder=tmp_path):
        return closing(Notifier(urls, folder, announced, rate_limit))

    return start


def wait_until_sent(folder):
    wait_for(lambda: (folder / "unsent.json").read_text() == "[]")


def test_a_message_names_machine_card_cause_and_remedy(notifying, hook):
    with notifying(hook.url) as notifier:
        notifier.observe(BROKEN)
        (message,) = wait_for(lambda: hook.messages)
    assert (message["title"], message["type"]) == ("attic: GPU 0 needs a reboot", "failure")
    assert message["message"] == (
        "Xid 79: the card has fallen off the bus.\nDrain the machine first. "
        "The card is the NVIDIA GeForce RTX 3070 at 0000:01:00.0."
    )


def test_a_restart_sends_only_what_is_new(notifying, hook, tmp_path):
    saved = []
    first = Notifier([hook.url], tmp_path, (), on_change=saved.append)
    with closing(first):
        first.observe(BROKEN)
        wait_until_sent(tmp_path)
    (announced,) = saved
    with notifying(hook.url, announced=announced) as second:
        second.observe(BROKEN)
        assert second.announced == announced
        second.observe(snapshot())
        assert second.announced == frozenset()
        wait_for(lambda: hook.messages[1:])
    assert [message["type"] for message in hook.messages] == ["failure", "success"]


def test_an_unsent_message_goes_once_to_the_corrected_url_with_its_time(notifying, hook, tmp_path):
    with receiver() as wrong, notifying(wrong.url) as first:
        wrong.status = 404
        first.observe(BROKEN)
        wait_for(lambda: wrong.attempts)
    with notifying(hook.url, announced=first.announced) as second:
        second.observe(BROKEN)
        wait_until_sent(tmp_path)
    (message,) = hook.messages
    assert message["title"] == "attic: GPU 0 needs a reboot"
    assert message["message"].splitlines()[-1].startswith("This was at 20")


def test_a_message_that_cannot_be_saved_is_sent_and_is_new_after_a_restart(
    notifying, hook, tmp_path
):
    (tmp_path / "file").touch()
    with notifying(hook.url, folder=tmp_path / "file") as notifier:
        notifier.observe(BROKEN)
        wait_for(lambda: hook.messages)
    assert notifier.announced == frozenset()


def test_the_file_is_left_alone_while_another_daemon_has_the_folder(notifying, hook, tmp_path):
    with receiver() as down, notifying(down.url) as first, notifying(hook.url) as second:
        down.status = 503
        first.observe(BROKEN)
        saved = (tmp_path / "unsent.json").read_bytes()
        second.observe(snapshot(driver=MISMATCH, notices=(Notice("store", "another daemon"),)))
        wait_for(lambda: hook.messages)
        assert (tmp_path / "unsent.json").read_bytes() == saved
        first.close()
        second.observe(snapshot(driver=MISMATCH))
        wait_for(lambda: any("GPU 0 needs a reboot" in m["title"] for m in hook.messages))


@pytest.mark.parametrize("damage", [b"", b'[{"machine": 1}]', b'[{"machine": "\xff"}]'])
def test_a_damaged_file_stops_no_new_message(notifying, hook, tmp_path, damage):
    (tmp_path / "unsent.json").write_bytes(damage)
    with capture_logs() as logs, notifying(hook.url) as notifier:
        notifier.observe(BROKEN)
        wait_for(lambda: hook.messages)
    assert logs[0]["event"] == "cannot read the unsent notifications"


def test_a_refusal_is_retried_and_logged_without_secrets(notifying, hook, caplog, capfd, tmp_path):
    caplog.set_level(logging.DEBUG)
    hook.status = 503
    with capture_logs() as logs, notifying(hook.url) as notifier:
        notifier.observe(BROKEN)
        wait_for(lambda: len(hook.attempts) >= 3)
        assert SECRET not in (tmp_path / "unsent.json").read_text()
        hook.status = 200
        wait_until_sent(tmp_path)
    assert len(hook.messages) == 1
    assert (logs[0]["to"], logs[0]["error"]) == ("URL 1 (json://...)", "HTTP status 503")
    assert SECRET not in f"{logs}{caplog.text}{capfd.readouterr()}"


def test_one_failing_destination_neither_delays_nor_repeats_for_another(notifying, hook):
    with receiver() as failing, notifying(failing.url, hook.url) as notifier:
        failing.status = 500
        notifier.observe(BROKEN)
        wait_for(lambda: hook.messages and len(failing.attempts) >= 3)
        failing.status = 200
        wait_for(lambda: failing.messages)
    assert len(hook.messages) == 1


def test_a_storm_is_held_to_the_rate_and_nothing_is_lost(notifying, hook, tmp_path):
    def leaks(count):
        return snapshot(tasks=tuple(leaking(f"job{n}") for n in range(count)))

    with notifying(hook.url, rate_limit=RateLimit(burst=2, interval=3600)) as notifier:
        for count in (1, 40):
            notifier.observe(leaks(count))
            wait_until_sent(tmp_path)
        notifier.observe(snapshot(driver=MISMATCH))
    assert len(hook.attempts) == 2
    assert hook.messages[1]["title"].endswith("is leaking memory, and 38 more")
    assert hook.messages[1]["message"].endswith("And 27 more.")


def test_what_waits_for_the_rate_goes_out_later_and_in_order(notifying, hook):
    hook.answering.clear()
    with notifying(hook.url, rate_limit=RateLimit(burst=1, interval=0.2)) as notifier:
        notifier.observe(snapshot(driver=MISMATCH))
        wait_for(lambda: hook.attempts)
        notifier.observe(BROKEN)
        notifier.observe(snapshot())
        hook.answering.set()
        (late,) = wait_for(lambda: hook.messages[1:])
    lines = [line.split(".")[0] for line in late["message"].splitlines()]
    assert lines == ["GPU 0 needs a reboot", "GPU 0 is cleared"]


def test_a_tasks_name_rings_nobody(notifying, hook):
    with notifying(hook.url) as notifier:
        notifier.observe(snapshot(tasks=(leaking("@everyone <!here> a@1.service"),)))
        (message,) = wait_for(lambda: hook.messages)
    assert "@\u2060everyone <\u2060!here> a@1.service" in message["title"]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_hung_destination_does_not_hold_up_the_exit(hook, tmp_path):
    script = """
import sys
from pathlib import Path
from gpuvitals.outputs.notify.notifier import Notifier
from tests.support.scenes import MISMATCH, snapshot
notifier = Notifier(sys.argv[2:], Path(sys.argv[1]), ())
notifier.observe(snapshot(driver=MISMATCH))
sys.stdin.read()
notifier.observe(snapshot())
notifier.close()
"""
    hook.answering.clear()
    command = [sys.executable, "-c", script, tmp_path, f"{hook.url}&rto=3600"]
    with subprocess.Popen(command, cwd=REPOSITORY, stdin=subprocess.PIPE) as process:
        try:
            wait_for(lambda: hook.attempts)
            (child,) = psutil.Process(process.pid).children()
            assert SECRET not in " ".join(child.cmdline())
            process.stdin.close()
            assert process.wait(30) == 0
            wait_for(lambda: has_ended(child))
        finally:
            process.kill()


@pytest.mark.parametrize("url", [f"nosuch://{SECRET}", SECRET, f"tgram://{SECRET}", "json://[", ""])
def test_a_bad_url_is_refused_without_being_shown(hook, url, caplog, capfd):
    with pytest.raises(UserError, match="cannot use URL 2") as caught:
        UrlCheck([hook.url, url]).wait()
    assert SECRET not in f"{caught.value}{caplog.text}{capfd.readouterr()}"


def test_only_a_child_loads_apprise_and_no_module_of_the_current_folder(
    notifying, hook, monkeypatch, tmp_path
):
    (tmp_path / "apprise.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    with notifying(hook.url) as notifier:
        notifier.observe(BROKEN)
        wait_for(lambda: hook.messages)
    assert "apprise" not in sys.modules
