"""A study and its budget for each method, set beside what the store holds already."""

from collections.abc import Iterator, Mapping, Sequence

import clmodels
from clmodels import Method
from clmodels.errors import InputError, match_name
from clmodels.methods import thesis_strength
from clmodels.networks.heads import Labels
from clmodels.protocol import Protocol
from clmodels.training.checks import method_at
from sweep.keys.settings import LaunchSettings
from sweep.plan.methods import Variant
from sweep.plan.ranges import count_settings
from sweep.plan.spaces import Section, search_space
from sweep.results.trials import Results, is_settled
from sweep.store.records import Budget, Setting, StudyRecord


def plan_budget(
    variant: Variant, overrides: Sequence[Section], settings: LaunchSettings, protocol: Protocol
) -> Budget:
    """Without its seeds, which `Sizes` adds once the store has been read."""
    defaults, searches = variant.defaults(protocol), settings.seeds != 0
    space = search_space(variant, overrides, defaults) if searches else {}
    return Budget(
        defaults=defaults,
        space=space,
        trials=count_settings(space, settings.trials) if searches else 0,
        ladder=settings.ladder,
        confirm=0,
        confirm_points=1,
    )


def with_default_rate(budget: Budget, protocol: Protocol) -> Budget:
    """Where the rate is searched the ladder names its own, or the search could train it again."""
    if "learning_rate" not in budget.space:
        return budget
    defaults = {"learning_rate": protocol.learning_rate} | budget.defaults
    return budget.model_copy(update={"defaults": defaults})


def as_last_asked(budget: Budget, study: StudyRecord, stored: Results) -> Budget:
    """Launches may have given a sweep's methods different budgets."""
    if study.id not in stored.all_studies:
        return budget
    last = stored.budget(study)
    kept = ("trials", "ladder", "repeats", "rate_on_ladder")
    return budget.model_copy(update={name: getattr(last, name) for name in kept})


def checked_method(
    variant: Variant, setting: Setting, protocol: Protocol, labels: Labels = ((0, 1),)
) -> Method:
    """The method at this setting, if it can work under the protocol."""
    chosen = clmodels.Setting.of(setting)
    method = method_at(variant.method, chosen, chosen.applied_to(protocol))
    # Else a sequence file may name another model, and a stored sweep another commit.
    if protocol.pretrained or protocol.tuning == "scratch":
        clmodels.check_run(variant.method, protocol, labels, chosen)
    return method


def unlabelled_sources(variant: Variant, budget: Budget, protocol: Protocol) -> list[str]:
    """What any of the study's trials may need."""
    methods = (checked_method(variant, setting, protocol) for setting in _named_choices(budget))
    return sorted({method.unlabelled_source for method in methods if method.unlabelled_source})


def check_on_tasks(variant: Variant, budget: Budget, protocol: Protocol, labels: Labels) -> None:
    """What depends on the tasks' sizes, at the smallest buffer that a trial may get."""
    smallest = {
        key: min(map(float, filter(None, (bounds.low, *bounds.choices))))  # type: ignore[arg-type]
        for key, bounds in budget.space.items()
        if key.endswith(".buffer") and (bounds.low or any(bounds.choices))
    }
    checked_method(variant, budget.defaults | smallest, protocol, labels)


def plan_study(
    variant: Variant,
    protocol: Protocol,
    fingerprints: Mapping[str, str],
    *,
    classes_recur: bool = True,
) -> StudyRecord:
    first = variant.parts[0]
    strength = f"{first.name}.strength"
    return StudyRecord(
        label=variant.label,
        method=variant.method,
        pins=variant.pins,
        code=variant.identity(protocol, classes_recur=classes_recur) | dict(fingerprints),
        strength_key=strength if strength in variant.options else None,
        thesis_strength=thesis_strength(first, protocol),
        grid=variant.grid,
        grid_label=variant.grid_label,
    )


def continue_or_redo(study: StudyRecord, stored: Results | None, *, redo: bool) -> StudyRecord:
    """The study as the stored one's generation, or the next. One without results is no loss."""
    old = next((s for s in stored.studies if s.label == study.label), None) if stored else None
    if stored is None or old is None:
        return study
    same = study.model_copy(update={"generation": old.generation})
    has_results = any(run.spec.study == old.id and is_settled(run) for run in stored.runs.values())
    if redo or (same.id != old.id and not has_results):
        return study.model_copy(update={"generation": old.generation + 1})
    return same


def check_confirm_trials(
    names: Sequence[str], studies: Sequence[StudyRecord], stored: Results | None
) -> tuple[str, ...]:
    wanted = {study.id for study in studies}
    trials = stored.trials(phase="search") if stored and names else []
    states = {trial.name: trial.state for trial in trials if trial.study.id in wanted}
    found = tuple(match_name(name, states, "trial of these methods") for name in names)
    for name in found:
        if states[name] != "complete":
            raise InputError(
                f"Only a complete trial can be confirmed, and the state of {name} is "
                f"{states[name]}. Remove it from confirm_trials."
            )
    return found


def _named_choices(budget: Budget) -> Iterator[Setting]:
    """The defaults, and each value of each option that is chosen by name."""
    yield budget.defaults
    for key in budget.space.keys() & {"own_rate", "warmup_steps"}:  # a protocol may limit these
        bounds = budget.space[key]
        yield from (budget.defaults | {key: value} for value in bounds.choices or [bounds.high])
    for key, bounds in budget.space.items():
        for choice in bounds.choices:
            if isinstance(choice, str):
                yield budget.defaults | {key: choice}
