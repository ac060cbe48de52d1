"""The live view. This machine is read in a thread, because the driver can hang."""

import asyncio
import math
from collections.abc import Sequence
from functools import partial
from itertools import count, takewhile
from threading import Thread
from typing import TYPE_CHECKING, ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.events import Key
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from gpuvitals.cli.cluster.asking import DuplicateNames, Turns
from gpuvitals.cli.curves import for_terminal
from gpuvitals.cli.top.feeds import LocalFeed, Machine, read_remote
from gpuvitals.cli.top.grid import ClusterView
from gpuvitals.cli.top.table import Line
from gpuvitals.model.intervals import TOP_ROUND
from gpuvitals.platform.accounts import own_names
from gpuvitals.platform.command import ENDING_SIGNALS

if TYPE_CHECKING:
    from gpuvitals.api.remote_daemon import RemoteDaemon

_CLOSING_SECONDS = 1.0
_MACHINES_A_SECOND = 50  # are asked at most
_SECONDS_TO_DRAW_ONE = 0.001  # with many machines, one drawing shows many answers


class Lines(Widget):
    """Draws only the lines that have changed."""

    DEFAULT_CSS = "Lines { height: 1fr; }"

    def __init__(self, view: ClusterView) -> None:
        super().__init__()
        self._view = view
        self._lines: list[Line] = []

    def redraw(self) -> None:
        width, height = self.size
        before, self._lines = self._lines, self._view.lines(width, height) if width else []
        for y, line in enumerate(self._lines):
            if y >= len(before) or line != before[y]:
                self.refresh(Region(0, y, width, 1))

    def on_resize(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else []
        segments = (Segment(for_terminal(text), Style.parse(style)) for text, style in line)
        return Strip(segments).adjust_cell_length(self.size.width, Style())


class NewReading(Message):
    def __init__(self, place: int, machine: Machine) -> None:
        super().__init__()
        self.place, self.machine = place, machine


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process", priority=True),
    ]

    def __init__(
        self, remotes: Sequence["RemoteDaemon"], timeout: float, local: LocalFeed | None
    ) -> None:
        super().__init__(ansi_color=True)
        self._remotes, self._seconds_to_answer = remotes, timeout
        self._will_draw = False
        self._duplicates = DuplicateNames()
        self.thread = local and Thread(target=local.follow, args=[self._show_local], daemon=True)
        machines = [Machine(each.name) for each in remotes] or [Machine("")]
        self._view = ClusterView(machines, own_names())
        self._lines_widget = Lines(self._view)

    def compose(self) -> ComposeResult:
        yield self._lines_widget

    def on_mount(self) -> None:
        for number in ENDING_SIGNALS:
            ending = partial(self.exit, return_code=128 + number)
            asyncio.get_running_loop().add_signal_handler(number, ending)
        self.app_resume_signal.subscribe(self, lambda _: self._lines_widget.refresh())
        if self._remotes:
            self.run_worker(self._follow_all())
        if self.thread:
            self.thread.start()

    def _show_local(self, machine: Machine) -> None:
        self.post_message(NewReading(0, machine))

    async def _follow_all(self) -> None:
        turns = Turns()
        await asyncio.gather(*(self._follow(turns, *each) for each in enumerate(self._remotes)))

    async def _follow(self, turns: Turns, place: int, daemon: "RemoteDaemon") -> None:
        """In a large cluster, only the machine that is open is asked in every round."""
        rounds = math.ceil(len(self._remotes) / _MACHINES_A_SECOND / TOP_ROUND)
        for number in takewhile(lambda _: place not in self._duplicates.places, count()):
            if not number or (number + place) % rounds == 0 or self._view.is_open(place):
                machine = await turns.run(partial(read_remote, daemon, self._seconds_to_answer))
                if place not in self._duplicates.places:
                    self._view.remove(self._duplicates.add(place, daemon, not machine.overview))
                    self.post_message(NewReading(place, machine))
            await asyncio.sleep(TOP_ROUND)

    def on_new_reading(self, message: NewReading) -> None:
        self._view.update(message.place, message.machine)
        if not self._will_draw:
            self._will_draw = True
            self.set_timer(_SECONDS_TO_DRAW_ONE * (len(self._remotes) + 1), self._draw)

    def _draw(self) -> None:
        self._will_draw = False
        self._lines_widget.redraw()

    def on_key(self, event: Key) -> None:
        if not self._view.press(event.key, (event.character or "") if event.is_printable else ""):
            self.exit()
        self._lines_widget.redraw()


def run(remotes: Sequence["RemoteDaemon"], timeout: float, local: LocalFeed | None) -> int:
    app = Top(remotes, timeout, local)
    try:
        app.run(mouse=False)  # so that the mouse still selects text
    finally:
        if local and app.thread and app.thread.is_alive():
            local.stop()
            app.thread.join(_CLOSING_SECONDS)
    return app.return_code or 0
