"""Resetting cards through nvidia-smi, since NVML has no call for it."""

import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from gpuvitals.cards.driver.clients import SMI_SECONDS
from gpuvitals.cards.driver.module import module_holders
from gpuvitals.cards.driver.pci import read_bus
from gpuvitals.cards.state import CardRecord
from gpuvitals.hardware.fabric.manager import read_fabric_manager
from gpuvitals.model.errors import UserError
from gpuvitals.model.host import Paths
from gpuvitals.model.text import clean, duration, first_few
from gpuvitals.selftest.targets import Users, parts
from gpuvitals.selftest.watch import Watch

SMI = ("nvidia-smi",)


class Reset(NamedTuple):
    cards: list[CardRecord]  # with the peers that must be reset too
    persistent: list[CardRecord]  # those in persistence mode, which can block a reset


def _resets_alone(watch: Watch) -> bool:
    """By nvidia-smi's manual, Ampere needs the fabric manager for that if there are NVSwitches."""
    capabilities = (each.compute_capability for each in watch.inventory.facts.values())
    oldest = min(filter(None, capabilities), default=(9, 0))
    if oldest[0] == 8 and (bus := read_bus(watch.paths)) and bus.switches:
        return read_fabric_manager(watch.paths).running is not False
    return oldest[0] >= 8


def plan_reset(watch: Watch, users: Users, names: Sequence[str]) -> Reset:
    """Raises UserError if the reset would disturb a job or a display."""

    def reading(card: CardRecord, key: str) -> float | None:
        return found.values.get(key) if (found := watch.readings.get(card.uuid)) else None

    if not watch.inventory.cards:
        cause = watch.inventory.nvml.detail or "the driver lists none"
        raise UserError(f"no card can be reset: {cause}. Run `gpuvitals doctor`")
    named = [card for name in names for card in watch.inventory.by_name(name)]
    # A card that does not answer may have links.
    linked = [
        card
        for card in watch.inventory.cards
        if reading(card, "nvlink_links_active") or card.uuid not in watch.readings
    ]
    together = any(card in linked for card in named) and not _resets_alone(watch)
    cards = [c for c in watch.inventory.cards if c in named or (together and c in linked)]
    for target in parts(watch, cards):
        reason = users.use(target, own_job_counts=True)
        if reading(target.card, "display_active"):
            reason = "it drives a display. Reboot the machine instead"
        if reason:
            peer = "" if target.card in named else ", which would be reset too as an NVLink peer"
            raise UserError(f"nothing was reset, because of {target.label}{peer}: {reason}")
    return Reset(cards, [card for card in cards if reading(card, "persistence_mode")])


def _smi(command: Sequence[str], cards: Sequence[CardRecord], *arguments: str) -> None:
    """A card that needs a reset may give no UUID, so it is named by its bus id."""
    line = [*arguments, f"--id={','.join(card.pci_bus_id for card in cards)}"]
    try:
        child = subprocess.Popen(
            [*command, *line],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C must not stop it halfway
        )
        output = child.communicate(timeout=SMI_SECONDS)[0]
    except OSError as error:
        raise UserError(f"nvidia-smi cannot be run: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        child.kill()
        late = f"gave no answer for {duration(SMI_SECONDS)}. Reboot the machine"
        raise UserError(f"`nvidia-smi {' '.join(line)}` {late}") from error
    if child.returncode:
        words = clean(b" ".join(output.split()), 600)
        raise UserError(f"`nvidia-smi {' '.join(line)}` failed: {words}")


def reset_cards(reset: Reset, paths: Paths, command: Sequence[str] = SMI) -> None:
    """No process of gpuvitals may have the driver open. Persistence mode is put back afterwards."""
    with ExitStack() as stack:
        for card in reset.persistent:
            _smi(command, [card], "--persistence-mode=0")
            stack.callback(_smi, command, [card], "--persistence-mode=1")
        try:
            _smi(command, reset.cards, "--gpu-reset")
        except UserError as error:
            minors = (r"\d+" if card.minor is None else str(card.minor) for card in reset.cards)
            if holders := module_holders(paths, "|".join(minors)):
                names = ", ".join(first_few(holders, 10))
                raise UserError(f"the card is kept open by {names}. {error}") from error
            raise
