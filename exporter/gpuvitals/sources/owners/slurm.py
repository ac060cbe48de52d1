"""Slurm jobs."""

from gpuvitals.model.tasks import Owner
from gpuvitals.model.text import clean
from gpuvitals.sources.owners.cgroups import Cgroup
from gpuvitals.sources.owners.process import Answer, Process


def find(process: Process, cgroup: Cgroup) -> Answer:
    job = clean(cgroup.job)
    return Answer(Owner("slurm", app=process.name, task=job, job_id=job))
