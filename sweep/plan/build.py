"""Putting a request together into a job."""

import os
import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from clmodels.chance import count_so_far
from clmodels.data import Sequence, load_sequence
from clmodels.data.domains import recurs
from clmodels.data.sequencefile import sequence_name
from clmodels.errors import InputError, match_name
from clmodels.methods import spelt_plainly
from clmodels.own_code import standing_in
from clmodels.protocol import Protocol, is_own
from sweep.keys.settings import LaunchSettings
from sweep.plan.backbone import pinned_as_stored, plan_backbone
from sweep.plan.copies import copy_of, sequence_copies
from sweep.plan.edits import Edits
from sweep.plan.images import SweepImages, prepare_images
from sweep.plan.job import Job, SequenceLocation
from sweep.plan.methods import Variant
from sweep.plan.objectives import check_measures
from sweep.plan.place import Place
from sweep.plan.request import Request
from sweep.plan.resources import plan_slots
from sweep.plan.sizes import Sizes, choose_sizes
from sweep.plan.spaces import as_one_space, inherited_overrides, read_overrides
from sweep.plan.studies import (
    as_last_asked,
    check_confirm_trials,
    check_on_tasks,
    continue_or_redo,
    plan_budget,
    plan_study,
    unlabelled_sources,
    with_default_rate,
)
from sweep.plan.variants import choose_variants
from sweep.results.measures import usual_rank_by
from sweep.results.trials import Results
from sweep.store.folder import Store
from sweep.store.merge import refuse_unlike
from sweep.store.records import SPLITS, Header, LaunchRecord, Phase, SequenceRecord, StudyRecord
from sweep.worker.own_code import CodeBundle, collect

_BUDGET_KEYS = {"trials", "ladder", "repeats", "space"}


@dataclass(frozen=True)
class Plan:
    job: Job
    #: What the store holds already.
    stored: Results | None
    images: SweepImages

    @property
    def notes(self) -> list[str]:
        """What was left out or guessed, in all the images that its runs will see."""
        searches = self.job.header.seeds > 0
        used = [each for (_, phase), each in self.images.items() if searches or phase != "search"]
        return list(dict.fromkeys(note for images in used for note in images.notes))

    def device_changes(self, place: Place) -> list[str]:
        """A warning if this launch would add results to those of another kind of device."""
        now = self.job.device.replace("auto", "cuda" if place.has_gpu else "cpu")
        runs = self.stored.runs.values() if self.stored else ()
        before = {run.environment.get("device", now) for run in runs if run.outcome} - {now}
        return [
            f"This sweep has results from device={device}, and now trains on device={now}. The two "
            "devices give slightly different numbers. To keep their results separate, start a new "
            "sweep with another name=."
            for device in sorted(before)
        ]


def make_plan(request: Request, place: Place) -> Plan:
    with standing_in(request.earlier.stand_ins if request.earlier else {}):
        return _make_plan(request, place)


def _make_plan(request: Request, place: Place) -> Plan:
    keys = request.keys
    protocol_name = keys.protocol_name(has_gpu=place.has_gpu)
    settings = keys.settings(protocol_name)
    scheduling = settings.scheduling
    if place.node_types:
        plan_slots(place.node_types, scheduling, settings.device)
    bare = keys.protocol(protocol_name, sequence_name(keys.seq), {})
    variants = choose_variants(request, bare)
    labels = [name for each in variants for name in (each.label, each.grid_label) if name]
    redo = {match_name(spelt_plainly(name), labels, "method to redo") for name in settings.redo}

    # Methods are checked before the data are looked for, which may mean a download.
    stored_space = request.earlier.keys.get("space") if request.earlier else None
    overrides = inherited_overrides(stored_space, variants) + read_overrides(
        request.space, variants
    )
    budgets = [plan_budget(variant, overrides, settings, bare) for variant in variants]
    needs = [unlabelled_sources(v, b, bare) for v, b in zip(variants, budgets, strict=True)]
    unlabelled = tuple(sorted({source for sources in needs for source in sources}))

    typed = _sequences_by_name([keys.seq, *settings.confirm_on])
    loaded = {name: load_sequence(seq, settings.data) for name, seq in typed.items()}
    protocols = {
        name: keys.protocol(protocol_name, name, sequence.protocol_fields)
        for name, sequence in loaded.items()
    }
    if any(sequence.validated_tasks < len(sequence) for sequence in loaded.values()):
        # Their last task validates the others, so a run that trains it can be scored on test only.
        protocols = {name: protocol.replace(refit=True) for name, protocol in protocols.items()}
    first = next(iter(loaded))
    store = Store(request.folder(first, protocols[first]))
    if place.cluster:
        place.cluster.pull(store.folder.parent, store.name)
    stored = Results.load(store) if store.exists() else None
    protocols = {
        name: pinned_as_stored(protocol, name, stored, keys.protocol_fields)
        for name, protocol in protocols.items()
    }
    classes = {name: each.labels(protocols[name].scenario) for name, each in loaded.items()}
    for name in loaded:
        for variant, budget in zip(variants, budgets, strict=True):
            check_on_tasks(variant, budget, protocols[name], classes[name])

    sizes = choose_sizes(settings, protocol_name, stored, ladder_given="ladder" in keys.given)
    code = _own_code(variants, protocols[first])
    edits = Edits(stored, code)
    network_code = edits.network_hash(protocols[first].network)
    header = _header(request, settings, sizes, loaded[first], protocols[first], network_code)
    rank_by = _rank_by(request, stored)
    check_measures(header, rank_by, list(zip(variants, budgets, strict=True)), classes)
    budgets = [sizes.applied_to(with_default_rate(budget, header.protocol)) for budget in budgets]
    confirm_on = tuple(dict.fromkeys(map(sequence_name, settings.confirm_on or [keys.seq])))
    images = prepare_images(loaded, protocols, header, confirm_on, sizes.confirm, unlabelled)
    sequences = [_sequence_record(loaded[name], protocols[name], header, images) for name in loaded]

    searched = images[header.sequence, "search"]
    recurring = any(map(recurs, classes.values()))
    studies: list[StudyRecord] = []
    for variant, sources in zip(variants, needs, strict=True):
        prints = {
            f"the unlabelled {name}": searched.unlabelled_fingerprint(name) for name in sources
        }
        study = plan_study(variant, header.protocol, prints, classes_recur=recurring)
        again = bool(redo & {variant.label, variant.grid_label})
        study = study if again else edits.with_stored_hashes(study, variant)
        studies.append(continue_or_redo(study, stored, redo=again))
    if stored:
        refuse_unlike(store.name, stored.header, stored.records(), header, [*sequences, *studies])
    accepted_edits = edits.settle(accept=settings.accept_edits)
    if stored and request.earlier and not request.given.keys() & _BUDGET_KEYS:
        budgets = [as_last_asked(*pair, stored) for pair in zip(budgets, studies, strict=True)]
    copies = sequence_copies(typed)

    job = Job(
        folder=store.folder,
        header=header,
        sequences=tuple(sequences),
        studies=tuple(studies),
        launch=LaunchRecord(
            arguments=request.arguments(protocol_name, store.folder),
            sequences=typed,
            data=settings.data,
            confirm_on=confirm_on,
            sampler=settings.sampler,
            rank_by=rank_by,
            budgets={study.id: budget for study, budget in zip(studies, budgets, strict=True)},
            keys=request.keys_to_keep(protocol_name, as_one_space(overrides)),
            working_folder=str(Path.cwd()),
            group=request.group,
            methods={study.id: study.method for study in studies},
            code={reference: copy_of(own) for reference, own in code.references.items()},
            sequence_files={name: path for name, (path, _) in copies.items()},
            accepted_edits=accepted_edits,
        ),
        confirm_trials=check_confirm_trials(settings.confirm_trials, studies, stored),
        score_halfway=settings.score_halfway,
        sources={
            name: SequenceLocation(seq=seq, data=settings.data) for name, seq in typed.items()
        },
        unlabelled=unlabelled,
        code=code,
        backbone=plan_backbone(
            header.protocol, (p.needs_images for v in variants for p in v.parts)
        ),
        sequence_texts=dict(copies.values()),
        device=settings.device,
        acceleration=settings.acceleration,
        scheduling=scheduling,
        address=place.address,
        node_types=tuple(map(dict, place.node_types)),
    )
    return Plan(job, stored, images)


def _sequences_by_name(given: list[str]) -> dict[str, str]:
    typed: dict[str, str] = {}
    for seq in given:
        name = sequence_name(seq)
        seq = name if seq.casefold().replace("_", "-") == name else seq
        if typed.setdefault(name, seq) != seq:
            raise InputError(f"{typed[name]} and {seq} are both named {name}. Rename one.")
    return typed


def _sequence_record(
    sequence: Sequence, protocol: Protocol, header: Header, images: SweepImages
) -> SequenceRecord:
    phase: Phase = "search" if sequence.name == header.sequence else "confirm"
    seed = header.seeds_of(phase, 1)[0]
    rows = sequence.summary(protocol, seed, SPLITS[phase])
    notes = (each.notes for (name, _), each in images.items() if name == sequence.name)
    return SequenceRecord(
        name=sequence.name,
        tasks=tuple(sequence.task_names),
        classes=tuple(len(row.classes) for row in rows),
        labels_so_far=count_so_far(sequence.labels(protocol.scenario, seed)),
        steps=tuple(protocol.count_steps(row.train) for row in rows),
        protocol=protocol,
        file_fields=tuple(sequence.protocol_fields),
        fingerprint=sequence.fingerprint(protocol),
        notes=tuple(dict.fromkeys(map(_with_short_paths, chain(*notes)))),
    )


def _with_short_paths(note: str) -> str:
    """A report is passed on, and should not show where its owner keeps things."""
    for folder, short in ((Path.cwd(), ""), (Path.home(), "~/")):
        note = re.sub(rf"(?<!\S){re.escape(f'{folder}{os.sep}')}", short, note)
    return note


def _rank_by(request: Request, stored: Results | None) -> str:
    """A stored sweep keeps its measure until the user gives another."""
    kept = stored.rank_by if stored and stored.launches else None
    rank_by = request.rank_by or kept or usual_rank_by(request.objectives)
    if rank_by == "kl_drift" and rank_by not in request.objectives:
        raise InputError(
            "rank_by=kl_drift needs kl_drift among the objectives, because the search measures "
            "drift only then."
        )
    return rank_by


def _header(
    request: Request,
    settings: LaunchSettings,
    sizes: Sizes,
    sequence: Sequence,
    protocol: Protocol,
    network_code: str | None,
) -> Header:
    count = len(sequence)
    if settings.tune_tasks and settings.tune_tasks > count:
        raise InputError(
            f"tune_tasks={settings.tune_tasks} is not allowed: {sequence.name} has {count} tasks."
        )
    searched = min(settings.tune_tasks or count, sequence.validated_tasks)
    return Header(
        sequence=sequence.name,
        protocol=protocol,
        objectives=request.objectives,
        seeds=sizes.seeds,
        spread=sizes.spread,
        seed=settings.seed,
        tune_tasks=searched if searched != count else None,
        network_code=network_code,
        precision=settings.precision,
    )


def _own_code(variants: list[Variant], protocol: Protocol) -> CodeBundle:
    references = {name: code for variant in variants for name, code in variant.own_code().items()}
    if is_own(protocol.network):
        references[protocol.network] = collect(protocol.network, protocol)
    return CodeBundle(references=references)
