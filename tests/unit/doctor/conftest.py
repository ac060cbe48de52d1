import pytest

from tests.support.doctor import Patient


@pytest.fixture
def machine(tmp_path):
    """One H100, healthy."""
    return Patient(tmp_path)


@pytest.fixture
def host(machine):
    return machine.host
