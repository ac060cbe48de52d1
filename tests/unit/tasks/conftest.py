from contextlib import closing

import pytest

from tests.support.tracking import Bench


@pytest.fixture
def bench():
    bench = Bench()
    with closing(bench.connection):
        yield bench


@pytest.fixture
def idle(bench):
    """The tracker has seen the card with nothing on it."""
    bench.sample()
    return bench
