"""Text that users chose, and figures as people read them."""

MIB = 1 << 20
GIB = 1 << 30


def clean(text: str | bytes, limit: int = 200) -> str:
    """Return `text` as one printable line of valid Unicode, of at most `limit` characters."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    text = text[:limit]
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def size(count: float) -> str:
    """Spell a number of bytes: `518 MiB`, `3.2 GiB`."""
    return f"{count / GIB:.1f} GiB" if abs(count) >= GIB else f"{count / MIB:.0f} MiB"


def duration(seconds: float) -> str:
    """Spell a span of time: `22 s`, `5 min`, `3.5 h`, `4 days`."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    if seconds < 2 * 86400:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86400:.0f} days"
