"""The daemon's log, on standard error."""

import sys
from contextlib import suppress

# structlog imports rich, where it can, for a console renderer that the daemon does not use. That
# would be a fifth of the daemon's start and 4 MiB, so it is told that there is none.
_hidden = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
try:
    import structlog
finally:
    if _hidden:
        del sys.modules["rich"]


class _Stderr:
    """A full disk or a closed pipe costs the line, not the daemon."""

    def msg(self, line: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = msg


def configure(level: str, form: str) -> None:
    renderer = (
        structlog.processors.JSONRenderer()
        if form == "json"
        else structlog.processors.LogfmtRenderer(
            key_order=["timestamp", "level", "event"], bool_as_flag=False
        )
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )
