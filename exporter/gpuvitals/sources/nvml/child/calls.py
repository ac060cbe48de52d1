"""Calling NVML, where any function may be missing, unsupported or failing."""

from typing import Any

import pynvml

from gpuvitals.model.nvml import NvmlState

# Asking again soon would give the same answer.
LASTING = frozenset(
    {
        pynvml.NVML_ERROR_NOT_SUPPORTED,
        pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
        pynvml.NVML_ERROR_INVALID_ARGUMENT,
        pynvml.NVML_ERROR_NO_PERMISSION,
        pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
        pynvml.NVML_ERROR_DEPRECATED,
    }
)
# These are about NVML as a whole, whichever call meets them.
FATAL: dict[int, NvmlState] = {
    pynvml.NVML_ERROR_UNINITIALIZED: "error",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "no_driver",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "mismatch",
}


class CardLostError(Exception):
    """NVML cannot reach the card. It is `certain` when NVML says so in as many words."""

    def __init__(self, certain: bool = True) -> None:
        super().__init__()
        self.certain = certain


class NvmlDownError(Exception):
    """NVML as a whole does not work."""

    def __init__(self, state: NvmlState, detail: str) -> None:
        super().__init__(detail)
        self.state = state


class Refusal(int):
    """The error code that a call gave in place of a result."""


def describe(code: int) -> str:
    """An error's name. NVML's own texts need a library that works."""
    names = (
        name
        for name, value in vars(pynvml).items()
        if name.startswith("NVML_ERROR_") and value == code
    )
    return next(names, f"NVML error {code:d}")


def attempt(function: str, *arguments: Any) -> Any:
    """The result of one of pynvml's functions, or a Refusal."""
    target = getattr(pynvml, function, None)
    if target is None:
        return Refusal(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    try:
        return target(*arguments)
    except pynvml.NVMLError as error:
        return Refusal(error.value)
    except UnicodeDecodeError:
        return Refusal(pynvml.NVML_ERROR_UNKNOWN)


def check(function: str, status: int) -> None:
    """Raise for an error that is about more than this call."""
    if status == pynvml.NVML_ERROR_GPU_IS_LOST:
        raise CardLostError
    if status in FATAL:
        raise NvmlDownError(FATAL[status], f"{function} gave {describe(status)}")


def call(function: str, *arguments: Any) -> Any:
    """`attempt`, with `check` on a refusal."""
    result = attempt(function, *arguments)
    if type(result) is Refusal:
        check(function, result)
    return result


def value_or(default: Any, function: str, *arguments: Any) -> Any:
    """The result of a call, or `default` if it was refused."""
    result = call(function, *arguments)
    return default if type(result) is Refusal else result
