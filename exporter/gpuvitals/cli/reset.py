"""`gpuvitals reset`."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import click

from gpuvitals.api.requests import Paused, PauseRequest, RecordReset
from gpuvitals.cards.driver.clients import SMI_SECONDS
from gpuvitals.cli.terminal import echo
from gpuvitals.cli.test import on_signals, run_tests, test_flags, watching
from gpuvitals.cli.test_daemon import Daemon
from gpuvitals.model.errors import UserError
from gpuvitals.selftest.reset import SMI, plan_reset, reset_cards
from gpuvitals.simulator.layout import smi_command


@contextmanager
def _released(daemon: Daemon) -> Iterator[None]:
    """If this process is killed, its pause ends by itself. Other pauses are left as they are."""
    pause = partial(PauseRequest, reset=os.getpid())
    try:
        paused = daemon.ask(pause(2 * SMI_SECONDS), Paused)
        if paused and not paused.released:
            raise UserError("a process of the daemon is stuck in the driver. Reboot the machine")
        yield
    except BaseException:
        with suppress(UserError):  # the first error says more
            daemon.ask(pause(0), Paused)
        raise
    daemon.ask(pause(0), Paused)


@click.command("reset")
@click.argument("cards", nargs=-1, required=True)
@test_flags
def command(cards: tuple[str, ...], **flags: Any) -> int:
    """Reset cards, test them, and clear the verdict of each that passes. It needs root.

    Name a card by its number, UUID or bus id, or give `all`. Nothing is reset if a job uses or
    holds one of the cards. The daemon releases the driver meanwhile.

    The exit status is that of `gpuvitals test`. It is also 2 if the reset was refused or failed.
    """
    with watching(flags) as (watch, users, daemon):
        reset = plan_reset(watch, users, cards)
    interrupted = threading.Event()
    smi = smi_command(flags["simulation"]) if flags["simulation"] else SMI
    with on_signals(interrupted.set), _released(daemon):
        reset_cards(reset, watch.paths, smi)
        for card in reset.cards:
            daemon.tell(RecordReset(card.pci_bus_id))
    for card in reset.cards:
        echo(f"GPU {card.gpu} was reset.", err=flags["as_json"])
    if interrupted.is_set():
        raise click.Abort
    return run_tests([card.pci_bus_id for card in reset.cards], 0, flags, after_reset=True)
