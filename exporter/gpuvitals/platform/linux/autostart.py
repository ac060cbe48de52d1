"""Starting with the machine, as a service of systemd."""

import os
import re
import stat
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuvitals.model.errors import UserError
from gpuvitals.platform.linux import installation
from gpuvitals.platform.python_child import ISOLATED_PYTHON
from gpuvitals.platform.whole_file import write_whole

NAME = "gpuvitals.service"
UNIT = Path("/etc/systemd/system", NAME)
SETTINGS = Path("/etc/default/gpuvitals")
_SHIPPED = Path(__file__).with_name(NAME)
_HEADER = (
    "# Written by `gpuvitals autostart on`, which replaces it. "
    "Make changes with `systemctl edit gpuvitals`.\n"
)


def _run(*command: str, check: bool = True) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if check and done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise UserError(f"{' '.join(command[:2])} has failed: {cause}")
    return done.stdout.decode(errors="replace").strip()


def _property(name: str) -> str:
    return _run("systemctl", "show", "--value", "--property", name, NAME)


def _need_systemd() -> None:
    if os.geteuid():
        raise UserError("only root can change a system service. Run this command with sudo")
    if not Path("/run/systemd/system").is_dir():  # as sd_booted(3) does
        raise UserError("systemd does not run here. Let this system start `gpuvitals serve`")


def _quoted(text: str, special: str = "") -> str:
    return '"' + re.sub(rf'["\\{special}]', r"\\\g<0>", text) + '"'


def unit_text() -> str:
    """The shipped unit, with the Python of this installation in place of a search of PATH."""
    python, option = ISOLATED_PYTHON
    start = f"ExecStart={_quoted(python).replace('%', '%%')} {option} -m gpuvitals serve"
    return _HEADER + re.sub(r"^ExecStart=.*", lambda _: start, _SHIPPED.read_text(), flags=re.M)


def with_settings(text: str, settings: Mapping[str, str]) -> str:
    """An environment file with these variables added or replaced. Its other lines stay."""
    lines = [line for line in text.splitlines() if line.partition("=")[0].strip() not in settings]
    lines += (f"{name}={_quoted(value, '$`')}" for name, value in settings.items())
    return "".join(f"{line}\n" for line in lines)


def _read(file: Path) -> str:
    return os.fsdecode(file.read_bytes())


def _mode(file: Path) -> int:
    return stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o644


def _replace(file: Path, text: str, mode: int, undo: ExitStack) -> None:
    file = file.resolve()
    if file.exists():
        undo.callback(write_whole, file, file.read_bytes(), _mode(file))
    else:
        undo.callback(file.unlink, missing_ok=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    write_whole(file, os.fsencode(text), mode)


def _unit_is_foreign() -> bool:
    """Whether someone has written, linked or masked the unit. It then holds their choices."""
    if UNIT.is_symlink() or not UNIT.exists():
        return UNIT.is_symlink()
    return not _read(UNIT).startswith(_HEADER) and _read(UNIT) != _SHIPPED.read_text()


def _start() -> None:
    """systemctl returns when the daemon is ready, or has failed."""
    since = f"@{time.time():.6f}"
    try:
        _run("systemctl", "restart", NAME)
    except UserError as error:
        _run("journalctl", "--sync", check=False)
        log = _run("journalctl", "--quiet", "--output=cat", "--since", since, "-u", NAME)
        said = re.findall(r"^gpuvitals: (.*)", log, re.M)
        cause = said[0] if said else "`journalctl -u gpuvitals` says why"
        raise UserError(f"the daemon does not start, so nothing was changed: {cause}") from error


@contextmanager
def installing(settings: Mapping[str, str], secret: bool) -> Iterator[str]:
    """Start the service, now and at each boot, and give the address of its page.

    If that or the caller fails, the earlier unit and settings are put back.
    """
    _need_systemd()
    installation.check()
    if _unit_is_foreign():
        raise UserError(
            f"this command did not write {UNIT}, and does not replace it. Keep your changes to it "
            "with `systemctl edit gpuvitals`. Then delete the file, and run this command again"
        )
    was_running = _property("ActiveState") == "active"
    with ExitStack() as undo:
        if was_running:
            undo.callback(_run, "systemctl", "start", NAME, check=False)
        undo.callback(_run, "systemctl", "daemon-reload", check=False)
        if settings:
            text = with_settings(_read(SETTINGS) if SETTINGS.exists() else "", settings)
            _replace(SETTINGS, text, 0o600 if secret else _mode(SETTINGS), undo)
        _replace(UNIT, unit_text(), 0o644, undo)
        _run("systemctl", "daemon-reload")
        undo.callback(_run, "systemctl", "reset-failed", NAME, check=False)
        undo.callback(_run, "systemctl", "stop", NAME, check=False)
        _start()
        yield _property("StatusText")
        _run("systemctl", "enable", NAME)
        undo.pop_all()


def remove() -> None:
    """The history and the settings stay. So does a unit that someone else has written."""
    _need_systemd()
    if _property("LoadState") == "not-found":
        return
    _run("systemctl", "disable", "--now", NAME)
    if not _unit_is_foreign():
        UNIT.unlink(missing_ok=True)
    _run("systemctl", "daemon-reload")
