"""The memory that the daemon holds."""

from gpuvitals.model.text import MIB
from gpuvitals.simulator.cards import H100
from gpuvitals.simulator.machine import Machine
from tests.support.daemon import watching


def test_the_child_gives_back_the_memory_of_compiling_the_nvml_binding(tmp_path):
    """An install by uv has no bytecode, and a service may not write any."""
    machine, heaps = Machine(tmp_path / "h100", [H100]), []
    uncompiled = {"PYTHONPYCACHEPREFIX": str(tmp_path / "empty"), "PYTHONDONTWRITEBYTECODE": "1"}
    for env in {}, uncompiled:
        with watching(machine, env=env) as daemon:
            daemon.wait_value("nvml_up", 1)
            memory = daemon.children()[0].memory_info()
            heaps.append(memory.rss - memory.shared)
    assert heaps[1] < heaps[0] + 5 * MIB
