"""How often each thing is read, and why. Times are in seconds.

A gap or an allowance that depends on an interval is derived from this table.
"""

from enum import IntEnum

# fmt: off
# The memory of a card. These calls are the largest part of the daemon's cost.
MEMORY = 0.225          # a spike of 250 ms cannot fall between two readings
IDLE_MEMORY = 0.5       # with no process on the card, there is no spike to catch

# The process lists. They are also read in each round, at each Xid, and when a change begins.
LISTS = 1.0             # after a large step, since a process is listed a moment after it allocates
SMALL_STEP_LISTS = 2.0  # during slow growth, which can go on for hours

# Changes of memory wait for the round, since each batch wakes the daemon. A new process does not.
JUMP_BATCH = 0.5        # the wait of a jump, or of any change at a fixed --memory.interval

# All other readings of a card. Each belongs to a tier, which is read in every so many rounds.
ROUND = 5.0             # a fault is found soon, and the minutes before it have enough points


class Tier(IntEnum):
    CHEAP = 1           # a call of about 0.02 ms
    COSTLY = 3          # 0.3 to 2 ms, such as GPM and the load of each process
    VERY_COSTLY = 6     # 3 ms and more, a counter that is judged over minutes, GPM on an idle card
    CONSTANT = 12       # maxima, a retry of what is unsupported, the load of a steady lone process


IDLE_AFTER_ROUNDS = 12  # a card cools down in its first minute without work. Then it is idle
IDLE_ROUND = ROUND * Tier.COSTLY  # only the costly rounds read an idle card
PCIE_COUNTERS = 1.0     # they have 32 bits and wrap. A card with GPM does not need them

# The host.
DRIVER_FILES = 10.0     # an upgrade of the driver, or a card that leaves the bus
FILES_WITHOUT_NVML = 2.0  # the same while NVML is not read, when only the files show a change
LINKS = 15.0            # InfiniBand ports and the fabric manager. A job stops without them
HARDWARE = 30.0         # the PCI bus, PCIe links and host memory, which seldom change
CHECKS = 300.0          # the doctor's checks. They also run when the driver or a card changes
RELEASED_CARDS = 300.0  # cards that wait for a reset. Opening the driver blocks it for a moment
JOB_FILES = 2.0         # a few local files, so a job is charged from its start
KUBELET = 10.0          # a request to another program
NCCL = 30.0             # only during a stall. An answer can take 15 s
PROCESSES = 30.0        # the CPU and disk use of a job, only while its cards wait
WINDOWS_COUNTERS = 1.0  # they are not meant to be read more often
WINDOWS_LOG = 2.0       # the System log. Linux's kernel log and NVML's Xids need no polling

# The commands that start a child of their own.
TOP_ROUND = 2.0         # one round for each frame
PROFILE_ROUND, PROFILE_MEMORY = 0.3, 0.1  # a profiled program may run for only a few seconds
# fmt: on
