"""One verdict a card, from the evidence against it. docs/problems.md has the rules."""

import re
from collections.abc import Mapping
from math import inf
from typing import cast, get_args

from gpuvitals.api.status import Reason, Remedy
from gpuvitals.cards.readings import RECOVER_IMEX, RESET_REQUIRED, VGPU_LICENSED
from gpuvitals.cards.state import CardRecord
from gpuvitals.faults.catalogue.xids import RECOVERY_ACTIONS
from gpuvitals.faults.corrected import CORRECTED_DETAIL, CorrectedErrors
from gpuvitals.faults.events import CRITICAL_ACTIONS, Event
from gpuvitals.faults.verdict import UNCORRECTED_ERRORS, CardHealth, Verdict, replacement_signs
from gpuvitals.model.bounded import put_latest

REPEATS_WITHIN = 30 * 86400.0
MANY_BOOTS = 3
ONE_FALL_WITHIN = 600.0
APP_ERRORS_WITHIN = 86400.0
MANY_PROGRAMS = 4
_MAX_PROGRAMS = 32
_MAX_REASONS = 16
_RECOVERY_LAG = 60.0  # the driver's request for a recovery, and its reading, may come after an Xid

_RANK = {remedy: rank for rank, remedy in enumerate(get_args(Remedy))}
_NO_RESET = 0, RECOVER_IMEX  # the recovery actions that ask nothing of the card
_DRAIN_PEERS = 3  # the driver withdraws it without a reset
_RECOVERY_CHANGE = re.compile(r".* from 0x([0-9a-fA-F]{1,8}) .* to 0x([0-9a-fA-F]{1,8})\b")
_MEMORY_XIDS = frozenset({48, 64, 94, 95, 140})
_COUNTED = "xid_48", "xid_94", "xid_95"  # each of these raises UNCORRECTED_ERRORS
_FALLS = "xid_79", "fallen_off_bus"
_SILENCING = *_FALLS, "xid_119", "xid_120", "xid_143"  # the card does not answer while these last
_REPLACEMENT = frozenset(key for key, _, _ in replacement_signs({}))
NVLINK_XIDS = frozenset({74, 136, *range(144, 151)})
_MEMORY_ERRORS = "repeated_memory_errors", "a memory error that needs a reset"
_NVLINK_ERRORS = "repeated_nvlink_errors", "an NVLink error that needs a reset"
_TEST_FAILED = "test_failed"
_FROM_READINGS = {"recovery_action", "uncorrectable_ecc", RESET_REQUIRED}  # a reading ends them
_RESET_ASKED = "NVML answers that the card requires a reset"
SWITCH_RECORD = CardRecord(-1, "nvswitches")  # the switches are judged like one more card
_PENDING = {
    "row_remap_pending": "a bad memory row will be remapped at the next reset",
    "retired_pages_pending": "a bad memory page will be retired at the next reset",
}
UNLICENSED = "vgpu_unlicensed"
_NO_LICENCE = "the driver slows an unlicensed vGPU down, and later refuses CUDA programs"
_HEALTHY, _NO_EVIDENCE = Verdict(), CardHealth()


def _worst(reasons: Mapping[str, Reason]) -> Remedy:
    return max((r.action for r in reasons.values()), key=_RANK.__getitem__, default="none")


def _add_reason(
    reasons: dict[str, Reason], key: str, action: Remedy, detail: str, at: float
) -> None:
    earlier = reasons.get(key)
    if earlier or len(reasons) < _MAX_REASONS or _RANK[action] > _RANK[_worst(reasons)]:
        reasons[key] = Reason(key, action, detail, earlier.since if earlier else at)


def _changed(health: CardHealth, key: str, level: float | None) -> bool:
    if level is None or level == health.levels.get(key, 0):
        return False
    health.levels[key] = level
    return True


def _follow(health: CardHealth, key: str, on: bool, action: Remedy, text: str, at: float) -> bool:
    """Keep a reason for as long as its sign is on. Return whether the sign has just ended."""
    if not _changed(health, key, float(on)):
        return False
    if on:
        _add_reason(health.reasons, key, action, text, at)
    else:
        health.reasons.pop(key, None)
    return not on


def _warn(health: CardHealth, key: str, level: float | None, text: str, at: float) -> None:
    if _changed(health, key, level):
        health.warnings.pop(key, None)
        if level:
            health.warnings[key] = Reason(key, "none", text, at)


def _needs_no_reset(values: Mapping[str, float]) -> bool:
    """Whether a card answers, and nothing in its readings waits for a reset."""
    waiting = any(values.get(key) for key in (RESET_REQUIRED, *_PENDING))
    return bool(values) and not waiting and values.get("recovery_action", 0) in _NO_RESET


def _clear(health: CardHealth) -> None:
    """Drop all that a reset or a reboot puts right."""
    health.reasons = {k: r for k, r in health.reasons.items() if r.action == "inspect_hardware"}
    health.unconfirmed, health.fallen, health.recovery_asked = {}, False, None


def _on_recovery_change(health: CardHealth, before: float, after: float) -> None:
    """The driver reports only the most severe action. The end of a severe one shows a reset."""
    severe = [code not in (*_NO_RESET, _DRAIN_PEERS) for code in (before, after)]
    if severe == [True, False]:
        _clear(health)
    elif after in _NO_RESET:
        health.reasons.pop("recovery_action", None)
        health.reasons.pop("xid_154", None)
        health.unconfirmed.pop("xid_154", None)
        health.recovery_asked = None


def _repeated_fault(event: Event) -> tuple[str, str]:
    """The key and the words under which repeats of a hardware Xid are counted."""
    if event.code in _MEMORY_XIDS:
        return _MEMORY_ERRORS
    if event.code in NVLINK_XIDS:
        return _NVLINK_ERRORS
    return f"repeated_xid_{event.code}", f"Xid {event.code}"


def _fall(health: CardHealth, at: float) -> None:
    still_down = health.fallen and (
        health.levels.get("lost") or abs(at - health.falls[-1]) < ONE_FALL_WITHIN
    )
    if still_down:
        return
    health.falls = [*(fall for fall in health.falls[-8:] if at - fall <= REPEATS_WITHIN), at]
    health.fallen = True
    if len(health.falls) > 1:
        detail = "the card has fallen off the bus more than once in 30 days"
        _add_reason(health.reasons, "repeated_falls", "inspect_hardware", detail, at)


def _merge(health: CardHealth, later: CardHealth) -> None:
    if later.fallen:
        _fall(health, later.falls[-1])
    health.reasons |= {key: reason for key, reason in later.reasons.items() if key != "lost"}
    health.unconfirmed |= later.unconfirmed
    health.levels |= {key: level for key, level in later.levels.items() if key != "lost"}
    health.recovery_asked = later.recovery_asked or health.recovery_asked
    health.was_reset = later.was_reset
    health.acknowledged = max(health.acknowledged, later.acknowledged)
    for key, boots in later.repeats.items():
        health.repeats[key] = health.repeats.get(key, {}) | boots


def _advice(action: Remedy, card: CardRecord, for_display: bool, worn_out: bool) -> str:
    if worn_out:
        return (
            f"The card qualifies for replacement. Send `gpuvitals report --gpu {card.gpu}` to its "
            f"vendor. To keep using the card, run `gpuvitals ack {card.gpu}`."
        )
    if for_display:
        return "Reboot the machine: a card that drives a display cannot be reset."
    if action == "reset_gpu":
        return f"Stop the card's tasks. Then run `gpuvitals reset {card.gpu}` as root."
    if action == "inspect_hardware":
        return (
            f"Have the card, its power and its slot checked. Then run `gpuvitals ack {card.gpu}`."
        )
    return "Reboot the machine." if action == "reboot" else ""


class Verdicts:
    """Keeps `health` up to date. An event from before `began` counts only after `confirm`."""

    def __init__(self, health: dict[str, CardHealth], boot_id: str = "", began: float = 0) -> None:
        self._health, self._boot_id, self._began = health, boot_id, began
        self._uncounted: dict[str, float] = {}  # by card: a memory Xid that no reading shows yet
        self._corrected = CorrectedErrors()

    def stored(self, card: CardRecord) -> CardHealth:
        """For changing. Evidence from before the card's UUID was known is under its bus id."""
        health = self._health.setdefault(card.key, CardHealth())
        of_slot = self._health.pop(card.pci_bus_id, None) if card.key != card.pci_bus_id else None
        # In an earlier boot, another card may have been in the slot.
        if of_slot and of_slot.boot_id == self._boot_id:
            _merge(health, of_slot)
        return health

    def health(self, card: CardRecord) -> CardHealth:
        """For reading."""
        of_slot = self._health.get(card.pci_bus_id, _NO_EVIDENCE)
        fallback = of_slot if of_slot.boot_id == self._boot_id else _NO_EVIDENCE
        return self._health.get(card.key, fallback)

    def on_event(self, card: CardRecord, event: Event) -> None:
        if event.kind not in ("xid", "fallen_off_bus"):
            return
        health, at = self.stored(card), event.time or 0.0
        health.boot_id = self._boot_id
        if event.code == 154 and (change := _RECOVERY_CHANGE.match(event.message)):
            before, after = (int(code, 16) for code in change.groups())
            _on_recovery_change(health, before, after)
            if after in _NO_RESET:
                return
            health.levels["xid_154"] = after
        if event.action in CRITICAL_ACTIONS:
            action, health.was_reset = cast(Remedy, event.action), False
            key = f"xid_{event.code}" if event.kind == "xid" else event.kind
            resettable = action == "reset_gpu" or key in (*_FALLS, "xid_154")
            old = at < self._began - (0 if key in _COUNTED else _RECOVERY_LAG)
            reasons = health.unconfirmed if resettable and old else health.reasons
            if event.follows is None or _RANK[action] > _RANK[_worst(health.reasons | reasons)]:
                detail = f"Xid {event.code}, {event.name}" if event.kind == "xid" else event.name
                _add_reason(reasons, key, action, detail, at)
            if key in _COUNTED and not old:
                self._uncounted[card.key] = at
            if key in _FALLS:
                _fall(health, at)
            elif event.code == 154:
                health.recovery_asked = at
            elif event.cause == "hardware" and not self._has_other_cause(event):
                self._count_repeat(health, *_repeated_fault(event), at)
        elif event.cause == "app" and event.follows is None and (owner := event.owner):
            program = f"{owner.kind}/{owner.user}/{owner.app}"
            put_latest(health.app_errors, program, at, _MAX_PROGRAMS)

    def confirm(self, card: CardRecord, values: Mapping[str, float]) -> None:
        """Judge the old events by the card's readings, which are empty if it gave none.

        A reset writes nothing to the log, so only the card can show that it has had one.
        """
        health = self.stored(card)
        for key, reason in health.unconfirmed.items():
            if key in _COUNTED and UNCORRECTED_ERRORS in values:
                ended = not values[UNCORRECTED_ERRORS]
            else:
                would_show = "recovery_action" in values or key in _SILENCING
                ended = would_show and reason.since < self._began - _RECOVERY_LAG
            if not (ended and _needs_no_reset(values)) or reason.action == "inspect_hardware":
                _add_reason(health.reasons, key, reason.action, reason.detail, reason.since)
            elif key in _FALLS:
                health.fallen = False
        health.unconfirmed = {}

    def _has_other_cause(self, event: Event) -> bool:
        """Everything fails on a card that is off the bus. A link fails when its far end does."""
        far_end_failed = self.health(SWITCH_RECORD).reasons or any(
            health.fallen for health in self._health.values()
        )
        return event.follows == 79 or (event.code in NVLINK_XIDS and bool(far_end_failed))

    def _count_repeat(self, health: CardHealth, key: str, what: str, at: float) -> None:
        boots = {b: t for b, t in health.repeats.get(key, {}).items() if at - t <= REPEATS_WITHIN}
        put_latest(boots, self._boot_id, at, MANY_BOOTS)
        put_latest(health.repeats, key, boots, _MAX_REASONS)
        if len(boots) == MANY_BOOTS:
            detail = f"there has been {what} in {MANY_BOOTS} boots within 30 days"
            _add_reason(health.reasons, key, "inspect_hardware", detail, at)

    def on_switch_event(self, event: Event) -> None:
        if event.action in CRITICAL_ACTIONS:
            health, at = self.stored(SWITCH_RECORD), event.time or 0.0
            where = f"the switch at {event.pci}"
            detail = f"SXid {event.code} on {where}"
            _add_reason(health.reasons, f"sxid_{event.pci}", cast(Remedy, event.action), detail, at)
            self._count_repeat(health, f"repeated_{event.pci}", f"a fatal SXid on {where}", at)

    def on_readings(self, card: CardRecord, values: Mapping[str, float], now: float) -> None:
        health = self.stored(card)
        health.display = bool(values.get("display_active", health.display))
        acknowledged = not health.reasons
        self._on_recovery_action(health, values.get("recovery_action"), now)
        errors = values.get(UNCORRECTED_ERRORS)
        # Without persistence mode, the count also returns to 0 when the card's last client leaves.
        if (errors or _needs_no_reset(values)) and _changed(health, "uncorrectable_ecc", errors):
            if not errors:
                for key in ("uncorrectable_ecc", *_COUNTED):
                    health.reasons.pop(key, None)
            elif now - self._uncounted.pop(card.key, -inf) < _RECOVERY_LAG and acknowledged:
                health.reasons.pop("recovery_action", None)  # `ack` was quicker than the reading
            else:
                detail = f"uncorrectable memory errors since the driver was loaded: {errors:.0f}"
                _add_reason(health.reasons, "uncorrectable_ecc", "reset_gpu", detail, now)
                self._count_repeat(health, *_MEMORY_ERRORS, now)
        if values:
            _follow(
                health, RESET_REQUIRED, RESET_REQUIRED in values, "reset_gpu", _RESET_ASKED, now
            )
        for key, level, detail in replacement_signs(values):
            if _changed(health, key, level) and level:
                _add_reason(health.reasons, key, "inspect_hardware", detail, now)
        for key, detail in _PENDING.items():
            _warn(health, key, values.get(key), detail, now)
        steady = self._corrected.are_steady(card.key, values, now)
        _warn(health, "corrected_ecc", steady, CORRECTED_DETAIL, now)
        if VGPU_LICENSED in values:
            _warn(health, UNLICENSED, 1 - values[VGPU_LICENSED], _NO_LICENCE, now)

    @staticmethod
    def _on_recovery_action(health: CardHealth, code: float | None, now: float) -> None:
        if code is None:
            return
        before, asked = health.levels.get("recovery_action", 0), health.recovery_asked
        wants_nothing = code in _NO_RESET
        if _changed(health, "recovery_action", code):
            # IMEX coming or going says nothing of an Xid 154 that is newer than the reading.
            if {before, code} != {0, RECOVER_IMEX} or "recovery_action" in health.reasons:
                _on_recovery_change(health, before, code)
            if not wants_nothing:
                unknown: tuple[Remedy, str] = "reboot", f"recovery action {code:.0f}"
                action, wanted = RECOVERY_ACTIONS.get(int(code), unknown)
                _add_reason(
                    health.reasons, "recovery_action", action, f"the driver asks for {wanted}", now
                )
        elif wants_nothing and asked is not None and now - asked > _RECOVERY_LAG:
            _on_recovery_change(health, health.levels.get("xid_154", 1), code)

    def on_reset(self, card: CardRecord) -> None:
        health = self.stored(card)
        health.boot_id, health.was_reset = self._boot_id, True

    def on_test(self, card: CardRecord, action: Remedy, detail: str, now: float) -> None:
        """`action` is what the test has found the card to need."""
        health = self.stored(card)
        health.boot_id = self._boot_id
        if action != "none":
            action = "inspect_hardware" if health.was_reset else action
            earlier = health.reasons.get(_TEST_FAILED)
            if not earlier or _RANK[action] >= _RANK[earlier.action]:
                _add_reason(health.reasons, _TEST_FAILED, action, f"the test failed: {detail}", now)
        elif health.was_reset:
            for reasons in health.reasons, health.unconfirmed:
                for key in reasons.keys() - _FROM_READINGS:
                    if reasons[key].action == "reset_gpu":
                        del reasons[key]
        health.was_reset = False

    def on_presence(self, card: CardRecord, lost: bool, now: float, reset: bool = False) -> None:
        """With `reset`, NVML has said that a lost card only needs that."""
        health, vanished = self.stored(card), "the card has vanished from NVML or the bus"
        if lost and reset:
            _follow(health, RESET_REQUIRED, True, "reset_gpu", _RESET_ASKED, now)
        if _follow(health, "lost", lost and not reset, "reboot", vanished, now):
            health.fallen = False

    def on_new_driver(self) -> None:
        """The machine has been rebooted, or the module reloaded."""
        for key, health in self._health.items():
            health.reasons |= health.unconfirmed
            _clear(health)
            if ":" in key:  # a bus id: NVML has yet to show that no new card is in this slot
                health.unconfirmed, health.reasons = health.reasons, {}
            health.warnings.clear()
            health.was_reset = False
            # A card reports these for ever, so after a reboot they are not new evidence.
            health.levels = {k: v for k, v in health.levels.items() if k in _REPLACEMENT}

    def on_new_board(self) -> None:
        """The cards are all new, so forget what earlier boots showed of the switches and slots."""
        for key, health in list(self._health.items()):
            if ":" in key and health.boot_id != self._boot_id:
                del self._health[key]
        switches, boot = self.stored(SWITCH_RECORD), self._boot_id
        switches.reasons = {k: r for k, r in switches.reasons.items() if k not in switches.repeats}
        switches.repeats = {k: {boot: at[boot]} for k, at in switches.repeats.items() if boot in at}

    def acknowledge(self, card: CardRecord, now: float) -> None:
        health = self.stored(card)
        health.acknowledged, health.was_reset = now, False
        health.reasons.clear()
        health.unconfirmed.clear()
        health.warnings.clear()
        health.app_errors.clear()
        health.fallen = health.fallen and bool(health.levels.get("lost"))

    def verdict(self, card: CardRecord, now: float) -> Verdict:
        health = self.health(card)
        if not (health.reasons or health.warnings or health.app_errors):
            return _HEALTHY
        action = _worst(health.reasons)
        if for_display := action == "reset_gpu" and health.display:
            action = "reboot"
        return Verdict(
            action,
            _advice(action, card, for_display, not _REPLACEMENT.isdisjoint(health.reasons)),
            tuple(sorted(health.reasons.values(), key=lambda reason: -_RANK[reason.action])),
            (*health.warnings.values(), *self._repeated_app_errors(health, now)),
        )

    def _repeated_app_errors(self, health: CardHealth, now: float) -> list[Reason]:
        def recent(each: CardHealth) -> list[float]:
            return [at for at in each.app_errors.values() if now - at <= APP_ERRORS_WITHIN]

        here = recent(health)
        if len(here) < MANY_PROGRAMS or any(
            2 * len(recent(other)) >= len(here)
            for other in self._health.values()
            if other is not health
        ):
            return []
        detail = f"{len(here)} unrelated programs had errors within a day, mostly on this card"
        return [Reason("repeated_app_errors", "none", detail, min(here))]
