import pytest

from tests.support.daemon import started
from tests.support.programs import need


@pytest.fixture
def daemon(tmp_path):
    """`gpuvitals serve` with its defaults, on the real card."""
    need("nvidia-smi")
    with started(tmp_path, "serve") as daemon:
        daemon.wait_value("nvml_up", 1)
        yield daemon
