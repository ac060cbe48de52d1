"""systemd services, of the system and of users."""

from gpuvitals.model.tasks import Owner
from gpuvitals.model.text import clean
from gpuvitals.sources.owners.cgroups import Cgroup
from gpuvitals.sources.owners.process import Answer


def find(cgroup: Cgroup) -> Answer:
    """The unit keeps its escapes, since that is how `systemctl` takes it."""
    unit = clean(cgroup.unit, 255)
    return Answer(Owner("systemd", app=unit, task=unit))
