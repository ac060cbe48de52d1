"""Every reading of a card: its metric, and where NVML keeps it. A new reading is one row.

A value's key is the row's name, followed by `:` and the label's value if the row has a label.
"""

from functools import partial
from typing import NamedTuple

from gpuvitals.model.intervals import Tier

RECOVER_IMEX = 5  # the recovery action that all cards show after nvidia-imex has crashed
UNREPAIRABLE = "unrepairable_memory"


class Call(NamedTuple):
    """A function of pynvml that takes a card's handle. Rows that share a call make it once."""

    function: str
    arguments: tuple[int, ...] = ()
    pick: str | int | None = None  # a member or an index of the result
    mask: int = 0  # if set, the value is whether any of these bits is
    per_link: bool = False  # called with each NVLink's number, to count those that do not give 0
    fills: str = ""  # the struct that the caller must supply
    given: tuple[str, int] | None = None  # the pick is valid only while this member has this value


class Field(NamedTuple):
    """One of NVML's field values, by its `NVML_FI_DEV_` name. All are read in one call."""

    name: str
    scope: int = 0
    per_link: bool = False
    nonzero: bool = False  # count the links whose value is not 0, in place of the sum


class Gpm(NamedTuple):
    """A GPM metric over the last interval, by its `NVML_GPM_METRIC_` name."""

    name: str


Source = Call | Field | Gpm
_Choice = Source | list[Source]  # of a list, the first that answers is used


class Reading(NamedTuple):
    """One metric. It is a counter if its name ends in `_total`."""

    name: str
    help: str
    source: _Choice | dict[str, _Choice]  # by label value, if there is a label
    label: str = ""
    scale: float = 1
    min: float = 0  # the valid range, before scaling
    max: float = 2**63 - 1
    tier: Tier = Tier.CHEAP
    needs: str = ""  # which cards have it, for the reference
    fixed: bool = False  # it never changes, so the card is asked only until it has answered

    @property
    def sources(self) -> dict[str, tuple[Source, ...]]:
        """The sources to try for each label value. With no label, the one value is empty."""
        choices = self.source if isinstance(self.source, dict) else {"": self.source}
        return {value: tuple(c) if isinstance(c, list) else (c,) for value, c in choices.items()}

    def key(self, label_value: str = "") -> str:
        return f"{self.name}:{label_value}" if label_value else self.name


_percent = partial(Reading, scale=0.01, max=100)
_flag = partial(Reading, max=1)

_ALL_LINKS = 0xFFFFFFFF
_CLOCKS = {"graphics": 0, "sm": 1, "memory": 2, "video": 3}
_LIMITS = {"shutdown": 0, "slowdown": 1, "memory_max": 2, "gpu_max": 3}
_ECC_TYPES = {"corrected": 0, "uncorrected": 1}
_THROTTLE_BITS = {
    "idle": 0x1, "application_clocks": 0x2, "power_cap": 0x4, "hw_slowdown": 0x8,
    "sync_boost": 0x10, "sw_thermal": 0x20, "hw_thermal": 0x40, "power_brake": 0x80,
    "display_clocks": 0x100,
}  # fmt: skip
_GPM = "Hopper or later"
_RETIRE = "ECC memory, before Ampere"
_REMAP = "ECC memory, Ampere or later"
_FABRIC = "an NVSwitch fabric, Hopper or later"
_FABRIC_INFO = (  # each version has fewer members than the one before it
    Call("nvmlDeviceGetGpuFabricInfoV", fills="c_nvmlGpuFabricInfo_v3_t"),
    Call("nvmlDeviceGetGpuFabricInfoV", fills="c_nvmlGpuFabricInfo_v2_t"),
    Call("nvmlDeviceGetGpuFabricInfo", fills="c_nvmlGpuFabricInfo_t"),
)


def _once_registered(member: str, versions: int) -> list[Source]:
    return [call._replace(pick=member, given=("state", 3)) for call in _FABRIC_INFO[:versions]]


# name, help,
#     source, then what differs from the defaults
READINGS = (
    Reading("bar1_used_bytes",
        "BAR1 space in use: the window through which the host and peers map the card's memory.",
        Call("nvmlDeviceGetBAR1MemoryInfo", pick="bar1Used"), tier=Tier.COSTLY),
    Reading("bar1_total_bytes", "Size of the BAR1 space.",
        Call("nvmlDeviceGetBAR1MemoryInfo", pick="bar1Total"), min=1, tier=Tier.COSTLY),
    _percent("utilization_ratio", "Share of the time in which a kernel was running.",
        Call("nvmlDeviceGetUtilizationRates", pick="gpu"), needs="MIG off"),
    _percent("memory_utilization_ratio",
        "Share of the time in which memory was being read or written.",
        Call("nvmlDeviceGetUtilizationRates", pick="memory"), needs="MIG off"),
    _percent("encoder_utilization_ratio", "Utilisation of the video encoder.",
        Call("nvmlDeviceGetEncoderUtilization", pick=0), needs="MIG off"),
    _percent("decoder_utilization_ratio", "Utilisation of the video decoder.",
        Call("nvmlDeviceGetDecoderUtilization", pick=0), needs="MIG off"),

    Reading("temperature_celsius", "Temperature of the chip.",
        [Call("nvmlDeviceGetTemperatureV", (0,)), Call("nvmlDeviceGetTemperature", (0,))],
        min=-60, max=200),
    Reading("memory_temperature_celsius", "Temperature of the memory.",
        Field("MEMORY_TEMP"), min=1, max=200, needs="HBM memory"),  # it is 0 with no sensor
    Reading("temperature_limit_celsius", "Temperatures at which the card protects itself.",
        {limit: Call("nvmlDeviceGetTemperatureThreshold", (n,)) for limit, n in _LIMITS.items()},
        label="limit", min=30, max=200, tier=Tier.CONSTANT, fixed=True),
    Reading("fan_speed_ratio",
        "Intended fan speed, as a share of its rated maximum. It can exceed 1.",
        {"0": [Call("nvmlDeviceGetFanSpeed_v2", (0,)), Call("nvmlDeviceGetFanSpeed")],
         **{str(n): Call("nvmlDeviceGetFanSpeed_v2", (n,)) for n in (1, 2, 3)}},
        label="fan", scale=0.01, max=200, needs="a fan"),
    Reading("power_watts", "Power drawn by the board.",
        Call("nvmlDeviceGetPowerUsage"), scale=0.001, max=10_000_000),
    Reading("power_limit_watts", "The power limit in force.",
        [Call("nvmlDeviceGetEnforcedPowerLimit"), Call("nvmlDeviceGetPowerManagementLimit")],
        scale=0.001, min=1, max=10_000_000),
    Reading("power_limit_default_watts", "The power limit that the card has unless one is set.",
        Call("nvmlDeviceGetPowerManagementDefaultLimit"),
        scale=0.001, min=1, max=10_000_000, tier=Tier.CONSTANT, fixed=True),
    Reading("energy_joules_total", "Energy used since the driver was loaded.",
        Call("nvmlDeviceGetTotalEnergyConsumption"),
        scale=0.001, min=1, tier=Tier.VERY_COSTLY, needs="Volta or later"),

    Reading("clock_hertz", "Clock speed.",
        {clock: Call("nvmlDeviceGetClockInfo", (n,)) for clock, n in _CLOCKS.items()},
        label="clock", scale=1e6, max=50_000),
    Reading("clock_max_hertz", "Highest clock speed.",
        {clock: Call("nvmlDeviceGetMaxClockInfo", (_CLOCKS[clock],)) for clock in ("sm", "memory")},
        label="clock", scale=1e6, min=1, max=50_000, tier=Tier.CONSTANT, fixed=True),
    Reading("application_clock_hertz", "The graphics clock that is set for applications.",
        Call("nvmlDeviceGetApplicationsClock", (_CLOCKS["graphics"],)),
        scale=1e6, min=1, max=50_000, tier=Tier.CONSTANT, needs="a data-centre card"),
    Reading("throttle_active", "1 while this reason lowers the clocks.",
        {reason: [Call("nvmlDeviceGetCurrentClocksEventReasons", mask=bit),
                  Call("nvmlDeviceGetCurrentClocksThrottleReasons", mask=bit)]
         for reason, bit in _THROTTLE_BITS.items()},
        label="reason"),
    Reading("throttle_seconds_total", "Time for which this reason has lowered the clocks.",
        {"power_cap": [Field("PERF_POLICY_POWER"),
                       Call("nvmlDeviceGetViolationStatus", (0,), "violationTime")],
         "sw_thermal": [Field("CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN"),
                        Call("nvmlDeviceGetViolationStatus", (1,), "violationTime")],
         "hw_thermal": Field("CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN"),
         "power_brake": Field("CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN")},
        label="reason", scale=1e-9, tier=Tier.VERY_COSTLY),
    Reading("performance_state", "Performance state, from 0 (fastest) to 15.",
        Call("nvmlDeviceGetPerformanceState"), max=15),

    Reading("pcie_link_generation", "PCIe generation now. An idle card lowers it.",
        Call("nvmlDeviceGetCurrPcieLinkGeneration"), min=1, max=10),
    Reading("pcie_link_generation_max",
        "Highest PCIe generation that both the card and the slot support.",
        Call("nvmlDeviceGetMaxPcieLinkGeneration"), min=1, max=10, tier=Tier.CONSTANT),
    Reading("pcie_link_width", "PCIe lanes in use.",
        Call("nvmlDeviceGetCurrPcieLinkWidth"), min=1, max=32),
    Reading("pcie_link_width_max", "Most PCIe lanes that the card can use.",
        Call("nvmlDeviceGetMaxPcieLinkWidth"), min=1, max=32, tier=Tier.CONSTANT),
    Reading("pcie_bytes_total",
        "Bytes moved over PCIe since NVML was started. tx is from the card to the host. "
        "Before Hopper, traffic above 4 GiB a second is undercounted.",
        {"tx": [], "rx": []}, label="direction", tier=Tier.COSTLY),  # the child sums these itself
    Reading("pcie_throughput_bytes_per_second",
        "PCIe traffic since the last reading. tx is from the card to the host.",
        {"tx": Gpm("PCIE_TX_PER_SEC"), "rx": Gpm("PCIE_RX_PER_SEC")},
        label="direction", scale=1 << 20, max=1 << 20, tier=Tier.COSTLY, needs=_GPM),
    Reading("pcie_replays_total", "PCIe packets that had to be sent again.",
        Call("nvmlDeviceGetPcieReplayCounter"), tier=Tier.VERY_COSTLY),

    _flag("ecc_enabled", "1 when ECC is on.",
        Call("nvmlDeviceGetEccMode", pick=0), tier=Tier.CONSTANT, needs="ECC memory"),
    Reading("ecc_errors_total", "Memory errors since the driver was loaded.",
        {kind: Call("nvmlDeviceGetTotalEccErrors", (n, 0)) for kind, n in _ECC_TYPES.items()},
        label="type", needs="ECC memory"),
    Reading("ecc_lifetime_errors_total", "Memory errors over the card's life.",
        {kind: Call("nvmlDeviceGetTotalEccErrors", (n, 1)) for kind, n in _ECC_TYPES.items()},
        label="type", tier=Tier.COSTLY, needs="ECC memory"),
    _flag("sram_threshold_exceeded",
        "1 when the chip's own memory has had more uncorrectable errors than NVIDIA allows.",
        Call("nvmlDeviceGetSramEccErrorStatus", pick="bThresholdExceeded",
             fills="c_nvmlEccSramErrorStatus_v1_t"), tier=Tier.CONSTANT, needs=_REMAP),
    _flag(UNREPAIRABLE, "1 when the card has bad memory that it cannot repair.",
        [], tier=Tier.CONSTANT, needs="Hopper or later, and a recent driver"),  # see child/card.py
    Reading("retired_pages_total",
        "Memory pages taken out of use, by the type of error that caused it.",
        {"corrected": Field("RETIRED_SBE"), "uncorrected": Field("RETIRED_DBE")},
        label="type", needs=_RETIRE),
    _flag("retired_pages_pending", "1 when a page will be retired at the next reset.",
        Field("RETIRED_PENDING"), needs=_RETIRE),
    # The function is not supported on a card with MIG instances, so the fields are tried too.
    Reading("remapped_rows_total",
        "Memory rows replaced by spares, by the type of error that caused it.",
        {"corrected": [Call("nvmlDeviceGetRemappedRows", pick=0), Field("REMAPPED_COR")],
         "uncorrected": [Call("nvmlDeviceGetRemappedRows", pick=1), Field("REMAPPED_UNC")]},
        label="type", needs=_REMAP),
    _flag("row_remap_pending", "1 when a row will be remapped at the next reset.",
        [Call("nvmlDeviceGetRemappedRows", pick=2), Field("REMAPPED_PENDING")], needs=_REMAP),
    _flag("row_remap_failed", "1 when a row could not be remapped.",
        [Call("nvmlDeviceGetRemappedRows", pick=3), Field("REMAPPED_FAILURE")], needs=_REMAP),
    Reading("recovery_action",
        "What the driver asks for: 0 nothing, 1 GPU reset, 2 node reboot, 3 drain peer traffic, "
        "4 drain and reset, 5 recover the IMEX domain, 6 bus reset, 7 system reboot.",
        Field("GET_GPU_RECOVERY_ACTION"), max=255, needs="driver 570 or later"),

    Reading("nvlink_links", "NVLinks that the card has.",
        Field("NVLINK_LINK_COUNT"), min=1, max=128, tier=Tier.CONSTANT, needs="NVLink"),
    Reading("nvlink_links_active", "NVLinks that are up, or asleep to save power.",
        [Field("NVLINK_GET_STATE", per_link=True, nonzero=True),
         Call("nvmlDeviceGetNvLinkState", per_link=True)],
        max=128, tier=Tier.COSTLY, needs="NVLink"),
    Reading("nvlink_bytes_total", "Payload moved over all NVLinks.",
        {"tx": Field("NVLINK_THROUGHPUT_DATA_TX", _ALL_LINKS),
         "rx": Field("NVLINK_THROUGHPUT_DATA_RX", _ALL_LINKS)},
        label="direction", scale=1024, needs="NVLink"),
    # The totals come last: on Hopper they can give 0 while the links count errors.
    Reading("nvlink_errors_total", "Errors on all NVLinks.",
        {"replay": [Field("NVLINK_ERROR_DL_REPLAY", per_link=True),
                    Field("NVLINK_REPLAY_ERROR_COUNT_TOTAL")],
         "recovery": [Field("NVLINK_ERROR_DL_RECOVERY", per_link=True),
                      Field("NVLINK_COUNT_LINK_RECOVERY_EVENTS", per_link=True),
                      Field("NVLINK_RECOVERY_ERROR_COUNT_TOTAL")],
         "crc": [Field("NVLINK_ERROR_DL_CRC", per_link=True),
                 Field("NVLINK_COUNT_RCV_ERRORS", per_link=True),
                 Field("NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL")]},
        label="type", tier=Tier.COSTLY, needs="NVLink"),
    Reading("fabric_state",
        "Registration with the NVLink fabric: 1 not started, 2 in progress, 3 completed.",
        [call._replace(pick="state") for call in _FABRIC_INFO],
        min=1, max=3, needs=_FABRIC),  # 0 is "not supported"
    Reading("fabric_status", "Result of a completed registration: 0, or NVML's error code.",
        _once_registered("status", versions=3), needs=_FABRIC),
    Reading("fabric_health_mask", "NVML's health mask of the fabric.",
        _once_registered("healthMask", versions=2), needs=_FABRIC),
    Reading("fabric_health", "Health of the fabric: 1 healthy, 2 unhealthy, 3 limited capacity.",
        _once_registered("healthSummary", versions=1), min=1, max=3, needs=_FABRIC),

    _percent("engine_active_ratio",
        "Share of the time in which the graphics or compute engine was busy.",
        Gpm("GRAPHICS_UTIL"), tier=Tier.COSTLY, needs=_GPM),
    _percent("sm_active_ratio", "Share of the SMs that were busy.",
        Gpm("SM_UTIL"), tier=Tier.COSTLY, needs=_GPM),
    _percent("sm_occupancy_ratio", "Active warps, as a share of the maximum.",
        Gpm("SM_OCCUPANCY"), tier=Tier.COSTLY, needs=_GPM),
    _percent("tensor_active_ratio", "Share of the time in which the tensor cores were busy.",
        Gpm("ANY_TENSOR_UTIL"), tier=Tier.COSTLY, needs=_GPM),
    _percent("pipe_active_ratio", "Share of the time in which these arithmetic units were busy.",
        {pipe: Gpm(f"{pipe.upper()}_UTIL") for pipe in ("integer", "fp16", "fp32", "fp64")},
        label="pipe", tier=Tier.COSTLY, needs=_GPM),
    _percent("dram_active_ratio", "Share of the memory bandwidth in use.",
        Gpm("DRAM_BW_UTIL"), tier=Tier.COSTLY, needs=_GPM),

    _flag("mig_enabled", "1 when the card is in MIG mode.",
        Call("nvmlDeviceGetMigMode", pick=0), tier=Tier.COSTLY, needs="MIG support"),
    _flag("display_active", "1 when the card drives a display.",
        Call("nvmlDeviceGetDisplayActive"), tier=Tier.COSTLY),
    _flag("persistence_mode", "1 when the driver stays loaded while nothing uses the card.",
        Call("nvmlDeviceGetPersistenceMode"), tier=Tier.COSTLY),
)  # fmt: skip

# How the keys begin of the readings that only a fault or a reset changes on an idle card.
ERROR_READINGS = (
    "ecc_", "sram_", UNREPAIRABLE, "retired_", "remapped_", "row_remap_", "recovery_action",
    "pcie_replays_", "nvlink_errors_",
)  # fmt: skip
# The reasons of throttle_active that make a `gpu_throttled` problem, the most severe last.
THROTTLE_CAUSES = "sw_thermal", "hw_thermal", "power_brake"
# The readings that show that something holds the clock down, whether that is a problem or not.
SLOWDOWNS = [f"throttle_active:{each}" for each in (*THROTTLE_CAUSES, "hw_slowdown", "power_cap")]
# Derived from two readings of nvlink_bytes_total. It has no metric of its own.
NVLINK_RATE = "nvlink_bytes_per_second"
# Whether a card with NVLinks up reaches any other such card. It has no metric of its own.
PEER_ACCESS = "peer_access"
# Only a vGPU guest has it. It has no metric of its own.
VGPU_LICENSED = "vgpu_licensed"
# Present while NVML answers a call with NVML_ERROR_RESET_REQUIRED. It has no metric of its own.
RESET_REQUIRED = "reset_required"
