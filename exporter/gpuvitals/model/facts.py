"""What can be learned of a machine without judging it."""

from dataclasses import dataclass

CUDA = "libcuda.so.1"
NVML = "libnvidia-ml.so.1"


@dataclass(frozen=True, slots=True)
class Library:
    """A shared library on disk."""

    path: str  # with links followed, as programs on that machine spell it
    version: str | None = None  # the driver's version, from the file's name
    stub: bool = False  # the toolkit's stand-in for linking, which cannot run
    folder: str = ""  # where it was found, before links were followed
    by_variable: bool = False  # LD_LIBRARY_PATH named the folder
    file: str = ""  # where this process can open it


def release(version: str) -> tuple[int, ...]:
    """A dotted version in a form that sorts."""
    return tuple(int(part) for part in version.split(".") if part.isdecimal() and len(part) < 10)
