"""The one state of each card, task and job. States follow from the problems, so the two agree."""

from collections import defaultdict

from gpuvitals.api.state import Level, State, job_state
from gpuvitals.engine.snapshot import CardView, Snapshot
from gpuvitals.faults.verdict import REMEDIES
from gpuvitals.model.owner import Owner
from gpuvitals.model.problems import Problem
from gpuvitals.model.text import duration
from gpuvitals.outputs.problem_text import level_of
from gpuvitals.tasks.jobs import Job, deciding, jobs_with
from gpuvitals.tasks.outcomes.memory_shortage import will_not_fit
from gpuvitals.tasks.outcomes.outcome import ending
from gpuvitals.tasks.task import TrackedTask

# By problem, or by problem and subject. A problem that is not listed gets its severity's word.
_CARD_TEXTS = {
    "gpu_down": "no answer",
    "gpu_init_failed": "did not start",
    "gpu_warning": "warning sign",
    "gpu_throttled:heat": "slowed by heat",
    "gpu_throttled:power_brake": "power brake",
    "gpu_slow": "low clock",
    "gpu_differs": "set differently",
    "gpu_allocated_idle": "allocated, idle",
    "orphaned_memory": "memory not freed",
    "nvlink_down": "NVLink down",
    "fabric_failed": "fabric fault",
    "pcie_degraded": "bad PCIe link",
    "task_straggler": "slows its job",
}
_SEVERITY_TEXTS = {"critical": "fault", "warning": "warning", "info": "note"}
_NOT_READ = State("not_read", "unknown", "not read")


def problems_of(card: CardView, snapshot: Snapshot) -> list[Problem]:
    """A task's own trouble is no problem of its card."""
    return [
        problem
        for problem in snapshot.problems
        if card.gpu in (problem.gpu, *problem.gpus)
        and (problem.problem in _CARD_TEXTS or not problem.problem.startswith("task_"))
    ]


def card_state(card: CardView, snapshot: Snapshot) -> State:
    worst, action = next(iter(problems_of(card, snapshot)), None), card.verdict.action
    # The verdict comes first, because a switch's problem can hide the problems of all its cards.
    if action != "none" and not (worst and worst.problem == "gpu_init_failed"):
        return State(action, "critical", f"needs {REMEDIES[action]}")
    if worst:
        text = _CARD_TEXTS.get(f"{worst.problem}:{worst.subject}", _SEVERITY_TEXTS[worst.severity])
        return State(worst.problem, level_of(worst), _CARD_TEXTS.get(worst.problem, text))
    if card.asleep:
        return State("asleep", "info", "asleep")
    if snapshot.nvml.released_for_reset:
        return State("released", "info", "idle, not read")
    if not card.up:
        return _NOT_READ
    if any(pool.testing for pool in (card.memory, *card.instances)):
        return State("testing", "info", "being tested")
    machine = (p for p in snapshot.problems if p.gpu is None and not p.gpus)
    if any(problem.drain or problem.problem == "monitor_blind" for problem in machine):
        return State("no_fault_seen", "info", "no fault seen")
    return State("healthy", "ok", "healthy")


def _ended_state(task: TrackedTask) -> State:
    outcome = task.outcome or "unknown"
    if outcome == "unknown" and task.fits is False:
        return State("did_not_fit", "warning", will_not_fit(task))
    level: Level = "warning" if task.failed else "ok" if outcome == "finished" else "info"
    return State(outcome, level, ending(outcome, task.error).removeprefix("was "))


class TaskStates:
    """It indexes a snapshot once, because a machine can have thousands of tasks."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._faulty = {
            card.uuid: card.gpu
            for card in snapshot.cards
            if card.down or card.verdict.action != "none"
        }
        self._unseen = {task.id for task in snapshot.tasks.unseen}
        self._problems: dict[Owner, list[Problem]] = defaultdict(list)
        for problem in snapshot.problems:
            for owner in problem.tasks:
                self._problems[owner].append(problem)
        tasks = *snapshot.tasks.running, *snapshot.tasks.unseen
        jobs = jobs_with(tasks, lambda task: task.activity == "idle")
        self._idle_jobs = {task.id: job for job, _ in jobs for task in job.idle}

    def of_task(self, task: TrackedTask) -> State:
        if not task.running:
            return _ended_state(task)
        if task.uuid in self._faulty:
            return State("faulty_card", "critical", f"fault on GPU {self._faulty[task.uuid]}")
        if task.id in self._unseen:
            return _NOT_READ
        for problem in self._problems.get(task.owner, ()):
            if trouble := self._trouble(task, problem):
                return State(trouble[0], level_of(problem), trouble[1])
        if task.phase == "ramp":
            return State("ramping_up", "info", "ramping up")
        if task.phase == "leak":  # a desktop program, whose growth is no problem
            return State("growing", "info", "growing")
        return State("running", "info", "running")

    def of_job(self, job: Job) -> State:
        tasks = job.main, *job.tasks
        running = [self.of_task(task) for task in tasks if task.running]
        return job_state(running) if running else _ended_state(deciding(tasks))

    def _trouble(self, task: TrackedTask, problem: Problem) -> tuple[str, str] | None:
        """The state's name and text, if this problem of the task's job concerns the task."""
        inactive = f" {duration(task.inactive_seconds)}" if task.inactive_seconds else ""
        left = task.exhaustion_seconds
        match problem.problem:
            case "task_stalled":
                return "stalled", f"stalled{inactive}"
            case "task_stopped_working":
                return "stopped_working", f"stopped working{inactive}"
            case "task_straggler":
                return "straggler", "one card is slow"
            case "task_will_not_fit" if task.fits is False:
                return "will_not_fit", will_not_fit(task)
            case "task_leak" if task.phase == "leak":
                return "leaking", "leaking" + (
                    "" if left is None else f", full in {duration(left)}"
                )
            case "task_idle" if job := self._idle_jobs.get(task.id):
                return ("idle", f"idle{inactive}") if job.is_idle else ("unused", "card not used")
        return None
