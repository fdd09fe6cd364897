"""What a job will cost, for `dry_run`."""

import time
from statistics import fmean

import torch

import clmodels
from clmodels.devices import pick_device
from clmodels.methods import make_method
from sweep.plan.build import Plan
from sweep.plan.place import Place
from sweep.resources import plan_slots
from sweep.results import is_settled
from sweep.terminal import duration


def describe_cost(plan: Plan, place: Place) -> list[str]:
    job, launch = plan.job, plan.job.launch
    budgets = launch.budgets.values()
    tasks = {sequence.name: len(sequence.tasks) for sequence in job.sequences}
    searching = job.header.seeds * (1 + sum(budget.trials for budget in budgets))
    points = sum(min(budget.confirm_points, budget.trials) for budget in budgets)
    confirming = launch.confirm * (1 + points + len(job.confirm_trials))
    runs = searching + confirming * len(launch.confirm_on)
    task_count = searching * (job.header.tune_tasks or tasks[job.header.sequence])
    task_count += confirming * sum(tasks[name] for name in launch.confirm_on)
    steps_a_run = task_count * job.header.protocol.steps / runs

    stored = plan.stored.runs.values() if plan.stored else []
    done = [run for run in stored if is_settled(run) and run.spec.study in (None, *launch.budgets)]
    left = max(0, runs - len(done))
    lines = [
        f"{searching} runs to search and at most {runs - searching} to confirm, references "
        f"included; {len(done)} are done. That leaves {left * steps_a_run:,.0f} training steps."
    ]
    at_once = job.scheduling.max_concurrent or 1
    if job.node_types:
        slots = plan_slots(job.node_types, job.scheduling, job.device)
        at_once = slots.count
        share = f" and {slots.gpu_share:g} of a GPU" if slots.gpu_share else ""
        lines.append(f"Up to {at_once} go at once, each on one core{share}.")
    if times := [run.outcome.seconds for run in done if run.outcome]:
        total, basis = left * fmean(times), "at the pace of the runs that are done"
    else:
        device = pick_device(job.device if place.is_local else "auto")
        total = left * steps_a_run * _seconds_a_step(plan, device)
        basis = (
            f"at the pace of plain steps timed just now on this machine's {device}; "
            "scoring and the methods' own work come on top"
        )
    lines.append(
        f"That is {duration(total)} of training, or {duration(total / at_once)} with {at_once} "
        f"at once, {basis}."
    )
    if place.has_gpu and not place.is_local and not times:
        lines.append("The cluster's GPUs are not timed yet: try time_budget=10m, then ask again.")
    return lines


def _seconds_a_step(plan: Plan, device: str) -> float:
    """The difference between a short task and a longer one leaves out what happens only once."""
    torch.set_num_threads(1)
    tasks = plan.images[plan.job.header.sequence, "search"].first(1).tasks(0)

    def timed(steps: int) -> float:
        protocol = plan.job.header.protocol.replace(steps=steps, warmup_steps=0)
        method = make_method("vanilla", {}, protocol)
        started = time.perf_counter()
        for _ in clmodels.Run(tasks, method, protocol, seed=0, device=device):
            pass
        return time.perf_counter() - started

    timed(1)
    short, steps = timed(1), 4
    while (extra := timed(1 + steps) - short) < 1 and steps < 1024:
        steps *= 4
    return max(extra, 0) / steps
