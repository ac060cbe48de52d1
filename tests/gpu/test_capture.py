"""A capture of the real machine gives the series that the machine itself gives."""

import socket
import subprocess

import pytest

from tests.support.captures import card_series, drains, served
from tests.support.programs import gpuvitals

pytestmark = pytest.mark.gpu


def test_a_capture_is_private_and_has_every_series(daemon, tmp_path):
    result = gpuvitals("capture", file := tmp_path / "capture.json")
    assert result.returncode == 0, result.stderr
    query = ["nvidia-smi", "--query-gpu=uuid,serial", "--format=csv,noheader"]
    identifiers = subprocess.check_output(query, text=True).replace(",", " ").split()
    private = [each for each in (*identifiers, socket.gethostname()) if len(each) > 8]
    assert [each for each in private if each in file.read_text()] == []

    def names(each):
        return {key[0] for key in card_series(each.wait(lambda s: s.all("sm_active_ratio")))}

    with served(file, tmp_path / "demo") as copy:
        assert names(copy) == names(daemon) | {"demo"}
        assert drains(copy) == drains(daemon)
