"""Many machines as a grid, the worst first. A key opens one of them."""

from collections.abc import Sequence
from itertools import islice

from rich.cells import cell_len

from gpuvitals.api.cluster import Health
from gpuvitals.api.state import Summary
from gpuvitals.cli.cluster.asking import reason
from gpuvitals.cli.cluster.health import GRADES, findings, grade, headline
from gpuvitals.cli.cluster.names import shown_names
from gpuvitals.cli.top.feeds import Machine
from gpuvitals.cli.top.table import Line, Span, fit_line, row_line
from gpuvitals.cli.top.view import MIN_TASK_LINES, View
from gpuvitals.model.text import clean, percent

_MARKS = {"drains": "!", "silent": "x", "warning": "*", "unknown": "?", "ok": " "}
_LEGEND = "! drains  x silent  * warning  ? unknown"
_KEYS = "q quit  enter open  g list  "
_MAX_NAME = 24


def fits(machines: Sequence[Machine], height: int) -> bool:
    """Whether there is room for every card, and for a few tasks."""
    lines = sum(1 + len(m.overview.cards if m.overview else ()) for m in machines)
    return len(machines) == 1 or lines + MIN_TASK_LINES + 3 <= height


def _health(machine: Machine) -> Health | None:
    if not (seen := machine.overview):
        return None
    summary = Summary(seen.state, seen.summary.partition(". ")[0])
    return Health(seen.ok, seen.problems, summary, seen.hostname, seen.demo)


def _load(machine: Machine) -> str:
    cards = machine.overview.cards if machine.overview else ()
    loads = [card.utilization_ratio for card in cards if card.utilization_ratio is not None]
    return percent(sum(loads) / len(loads) if loads else None)


def _labelled(kind: str, text: str) -> Line:
    label, colour, *_ = GRADES[kind]
    return [Span(f"{label:10}", f"bold {colour}"), Span(text)]


class Grid:
    """One drawing of it. A machine is known by its place in the list."""

    def __init__(self, machines: Sequence[Machine], names: Sequence[str], width: int) -> None:
        self._machines, self._names = machines, names
        self._health = [_health(machine) for machine in machines]
        self._grades = [
            grade(health) if health else "silent" if machine.error else "unknown"
            for machine, health in zip(machines, self._health, strict=True)
        ]
        ranks = {kind: rank for rank, kind in enumerate(GRADES)}
        self.order = sorted(range(len(machines)), key=lambda place: ranks[self._grades[place]])
        usual = sorted(map(cell_len, names))[len(names) * 9 // 10]  # a rare long name is cut
        self._widths = {"name": 1 + min(usual, _MAX_NAME), "LOAD": 4}
        self.columns = max((width + 1) // (sum(self._widths.values()) + 3), 1)

    def head(self, limit: int | None) -> list[Line]:
        """The counts, and the problems with equal ones folded."""
        known = {name: each for name, each in zip(self._names, self._health, strict=True) if each}
        named = zip(self._names, self._machines, strict=True)
        errors = {name: reason(m.address, m.error) for name, m in named if m.error}
        waiting = len(self._machines) - len(known) - len(errors)
        found = findings(known, errors)
        lines = [headline(known, len(errors), waiting), *islice(found, limit)]
        more = [[Span(f"{'':10}and more: see `gpuvitals status`", "dim")]] * any(islice(found, 1))
        return [*(_labelled(*line) for line in lines), *more, []]

    def rows(self, selected: int | None = None, start: int = 0, count: int = 1 << 20) -> list[Line]:
        firsts = range(0, len(self.order), self.columns)[start : start + count]
        rows = (self.order[first : first + self.columns] for first in firsts)
        return [[s for place in row for s in self._cell(place, place == selected)] for row in rows]

    def _cell(self, place: int, selected: bool) -> Line:
        kind = self._grades[place]
        style = "reverse" if selected else GRADES[kind][1]
        name, load = _MARKS[kind] + self._names[place], _load(self._machines[place])
        cells = {"name": Span(name, style), "LOAD": Span(load, "reverse" if selected else "dim")}
        return [*row_line(self._widths, cells), Span(" ")]

    def about(self, place: int) -> Line:
        machine = self._machines[place]
        text = (
            machine.overview.summary if machine.overview else reason(machine.address, machine.error)
        )
        return [Span(f"{self._names[place]}: ", "bold"), Span(text or "waiting for its answer")]


def grid_of(machines: Sequence[Machine], width: int) -> Grid:
    hosts = [m.overview.hostname if m.overview else "" for m in machines]
    names = shown_names([m.address for m in machines], hosts)
    return Grid(machines, [clean(name) for name in names], width)


def frame(machines: Sequence[Machine], width: int) -> list[Line]:
    grid = grid_of(machines, width)
    return [*grid.head(None), *grid.rows(), [Span(_LEGEND, "dim")]]


class ClusterView:
    """The list of all machines while it fits, and else the grid or one machine of it."""

    def __init__(self, machines: list[Machine], me: Sequence[str]) -> None:
        self._list, self._me = View(machines, me), me
        self._rows = {place: place for place in range(len(machines))}  # where each is in the list
        self._grid: Grid | None = None  # while it is on the screen
        self._wants_grid: bool | None = None  # once the user has chosen
        self._selected: int | None = None  # None stands for the worst
        self._scroll, self._page = 0, 1
        self._opened: View | None = None

    def is_open(self, place: int) -> bool:
        return self._opened is not None and self._rows[place] == self._selected

    def update(self, place: int, machine: Machine) -> None:
        if place not in self._rows:
            return
        self._list.update(self._rows[place], machine)
        if self._opened and self.is_open(place):
            self._opened.update(0, machine)

    def remove(self, place: int | None) -> None:
        if place is not None and place in self._rows:
            del self._list.machines[self._rows.pop(place)]
            self._rows = {each: row for row, each in enumerate(self._rows)}
            self._selected = self._opened = self._grid = None

    def press(self, key: str, character: str) -> bool:
        view = self._opened or self._list
        if self._grid and key != "g":
            return self._press_in_grid(self._grid, key)
        if view.takes(key) or not (self._list.machines[1:] and key in ("g", "escape")):
            return view.press(key, character)
        if key == "g" or self._opened:
            self._wants_grid, self._opened, self._grid = not self._grid, None, None
        return True

    def _press_in_grid(self, grid: Grid, key: str) -> bool:
        at = 0 if self._selected is None else grid.order.index(self._selected)
        row, page, far = grid.columns, grid.columns * self._page, len(grid.order)
        steps = {"left": -1, "right": 1, "up": -row, "k": -row, "down": row, "j": row}
        steps |= {"pageup": -page, "pagedown": page, "home": -far, "end": far}
        if key in (*steps, "enter", "space"):
            self._selected = grid.order[min(max(at + steps.get(key, 0), 0), far - 1)]
        if key in ("enter", "space") and self._selected is not None:
            machine = self._list.machines[self._selected]
            self._opened, self._grid = View([machine], self._me, "escape back  "), None
        return key != "q"

    def lines(self, width: int, height: int) -> list[Line]:
        machines, self._grid = self._list.machines, None
        if self._opened:
            return self._opened.lines(width, height)
        if fits(machines, height) if self._wants_grid is None else not self._wants_grid:
            return self._list.lines(width, height)
        grid = self._grid = grid_of(machines, width)
        selected = grid.order[0] if self._selected is None else self._selected
        head = grid.head(height // 4)[: max(height - 3, 0)]
        room = self._page = max(height - len(head) - 2, 1)
        row = grid.order.index(selected) // grid.columns
        self._scroll = min(max(self._scroll, row - room + 1), row)
        rows = grid.rows(selected, self._scroll, room)
        below = len(machines) - (self._scroll + room) * grid.columns
        footer = [Span(f"[{below} more] " * (below > 0), "bold"), Span(_KEYS + _LEGEND, "dim")]
        lines = [*head, *rows, *[[]] * (room - len(rows)), grid.about(selected), footer]
        return [fit_line(line, width) for line in lines[:height]]
