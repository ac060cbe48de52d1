"""A problem in words. It needs no snapshot, so commands use it too."""

from collections.abc import Iterable

from gpuvitals.api.state import Level
from gpuvitals.model.owner import Owner, named
from gpuvitals.model.problems import Problem
from gpuvitals.model.text import first_few

_MAX_NAMED = 5


def level_of(problem: Problem) -> Level:
    blind = problem.problem == "monitor_blind" and not problem.drain
    return "unknown" if blind else problem.severity


def task_names(owners: Iterable[Owner]) -> str:
    """The first few tasks, each with its user."""
    names = [named(o) + (f" (user {o.user})" if o.user else "") for o in owners]
    return ", ".join(first_few(names, _MAX_NAMED))


def affected(problem: Problem) -> str:
    """A sentence on whose work a problem touches, unless it is about that one task."""
    if all(owner.task == problem.subject for owner in problem.tasks):
        return ""
    return f"Affected: {task_names(problem.tasks)}."


def explanation(problem: Problem) -> str:
    """All the text that follows the title."""
    return " ".join(filter(None, (problem.whole_detail, problem.advice, affected(problem))))
