"""The records of a sweep's folder: what was asked, and what came back. None is ever changed."""

import hashlib
import json
import time
import uuid
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from clmodels.outcome import Outcome
from clmodels.protocol import Protocol
from clmodels.speed.acceleration import Precision

FORMAT = 3

Value = bool | int | float | str | tuple[int, ...] | tuple[float, ...] | tuple[str, ...] | None
#: Values by the keys that users type: `ewc.strength`, `norm_stats`, `learning_rate`.
Setting = dict[str, Value]
Phase = Literal["search", "confirm"]
Origin = Literal["ladder", "random", "model"]
Verdict = Literal["complete", "diverged", "out-of-memory", "failed"]

#: Far from the search's seeds, which count from 0.
FIRST_CONFIRM_SEED = 1000
#: How far the `seed` key moves all of a sweep's seeds, for each step.
SEEDS_PER_SWEEP = 1_000_000
SPLITS: dict[Phase, tuple[str, ...]] = {
    "search": ("validation",),
    "confirm": ("validation", "test"),
}


def digest(*parts: object) -> str:
    """A short name for plain data, the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _unique() -> str:
    return uuid.uuid4().hex[:12]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


class Header(Model):
    """What every result in the folder has in common."""

    format: int = FORMAT
    sequence: str
    protocol: Protocol
    #: One or two.
    objectives: tuple[str, ...]
    #: How many seeds the search uses. With 0 there is no search.
    seeds: int
    #: Whether each trial starts on one of those seeds. Otherwise every trial runs on all of them.
    spread: bool = False
    #: Sweeps that differ in this share no seed.
    seed: int = 0
    #: The search trains only this many first tasks. The confirmation always trains all.
    tune_tasks: int | None = None
    #: A hash of the user's own network, if there is one.
    network_code: str | None = None
    #: A GPU's arithmetic.
    precision: Precision = "float32"

    @property
    def search_seeds(self) -> range:
        return self.seeds_of("search", self.seeds)

    def splits(self, phase: Phase) -> tuple[str, ...]:
        """Those that a run is scored on. With `refit` it may have trained on validation."""
        return ("test",) if phase == "confirm" and self.protocol.refit else SPLITS[phase]

    def seeds_of(self, phase: Phase, count: int) -> range:
        first = self.seed * SEEDS_PER_SWEEP + (FIRST_CONFIRM_SEED if phase == "confirm" else 0)
        return range(first, first + count)


class Record(Model):
    """One file, named `<folder>/<id>.json`."""

    folder: ClassVar[str]
    created: float = Field(default_factory=time.time)

    @property
    def id(self) -> str:
        raise NotImplementedError


class SequenceRecord(Record):
    """A sequence that the sweep searches or confirms on."""

    folder = "sequences"
    name: str
    tasks: tuple[str, ...]
    #: How many classes each task has.
    classes: tuple[int, ...] = ()
    #: How many different labels the tasks up to each one have. Format 1 lacks it.
    labels_so_far: tuple[int, ...] = ()
    #: The steps of each task, which may follow from epochs. Format 1 lacks it.
    steps: tuple[int, ...] = ()
    protocol: Protocol
    #: The protocol's fields that the sequence's file sets.
    file_fields: tuple[str, ...] = ()
    fingerprint: dict[str, str]
    #: Sentences on what was left out of the data, and on how it was read and split.
    notes: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return digest(self.name, self.fingerprint)

    @property
    def may_recur(self) -> bool:
        """Whether a class is in several tasks, or the record is too old to rule that out."""
        return not self.labels_so_far or self.labels_so_far[-1] < sum(self.classes)

    def count_labels(self, tasks: int | None) -> int:
        """The number of different labels in the first `tasks` tasks, or in all."""
        return self.labels_so_far[:tasks][-1] if self.labels_so_far else sum(self.classes[:tasks])


class StudyRecord(Record):
    """One method, or one labelled variant of it. `redo` starts a later generation."""

    folder = "studies"
    label: str
    method: str
    generation: int = 0
    pins: Setting
    #: By the name of each method in it, our revision or a hash of the user's own files. Also the
    #: fingerprints of the unlabelled images that it needs.
    code: dict[str, str]
    strength_key: str | None = None
    thesis_strength: float | None = None
    #: The values that a grid gave it, by the grid's keys, such as {"buffer": 200}.
    grid: Setting = {}
    #: In a grid, the label that it shares with the method's studies at the other values.
    grid_label: str | None = None

    @property
    def id(self) -> str:
        return digest(self.label, self.generation, self.pins, self.code)


class Range(Model):
    """The values that the search may give one option: `choices`, or `low` to `high`."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    integer: bool = False
    choices: tuple[Value, ...] = ()
    #: The option is searched only where each of these others has one of the listed values.
    when: dict[str, tuple[Value, ...]] = {}


class Budget(Model):
    """What one launch asks of one study."""

    #: Every option's value where it is not searched, pins included.
    defaults: Setting
    space: dict[str, Range]
    trials: int
    ladder: int
    #: Fresh seeds for each confirmed point, and how many points of the front get them.
    confirm: int
    confirm_points: int
    #: Whether `confirm` is only the upper limit, and the noise in the search decides the number.
    confirm_fitted: bool = False
    #: Search runs beyond each trial's first, where trials are spread over the seeds.
    repeats: int = 0
    #: Whether the ladder's trials also differ in their learning rate.
    rate_on_ladder: bool = False


class CodeCopy(Model):
    """Where the sweep's folder keeps the files of one of the user's methods, or of the network."""

    root: str
    #: The file that was named, or None for a module. All these paths start from `root`.
    script: str | None
    sources: tuple[str, ...]
    #: A hash of each other file that it reads.
    beside: dict[str, str]

    @property
    def place(self) -> str:
        return f"{self.root}/{self.script}" if self.script else self.root


class LaunchRecord(Record):
    """One start of the sweep."""

    folder = "launches"
    token: str = Field(default_factory=_unique)
    #: The arguments of `sweep.launch` that repeat it, with the protocol pinned.
    arguments: tuple[str, ...]
    #: What the user gave as `seq` for each sequence, by name, and as `data`.
    sequences: dict[str, str]
    data: str | None = None
    #: The sequences that the confirmation trains on.
    confirm_on: tuple[str, ...]
    sampler: str
    #: The measure that chooses the settings and ranks the methods.
    rank_by: str = "final_accuracy"
    #: By study id.
    budgets: dict[str, Budget]
    #: What the checks before it found wrong with the user's own methods.
    faults: tuple[str, ...] = ()
    #: Its keys, also those of a config file, with the content of `space`. Format 1 lacks them.
    keys: dict[str, Any] = {}
    #: Where their relative paths start.
    working_folder: str = ""
    #: The `name` of a command that made several sweeps.
    group: str | None = None
    #: By study id, its method as this launch named it.
    methods: dict[str, str] = {}
    #: The copies of the user's code, by reference, and of the sequences' files, by name.
    code: dict[str, CodeCopy] = {}
    sequence_files: dict[str, str] = {}
    #: Edits of the user's code that this launch took for no change.
    accepted_edits: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.token

    @property
    def confirm(self) -> int:
        return max((budget.confirm for budget in self.budgets.values()), default=0)


class TrialRecord(Record):
    """One method at one setting, as it was asked for."""

    folder = "trials"
    study: str
    number: int
    phase: Phase
    origin: Origin
    sequence: str
    setting: Setting
    #: For a confirmation, the id of the search trial that it repeats.
    source: str | None = None
    #: The seed of a search trial's first run, where trials are spread over the seeds.
    first_seed: int | None = None
    #: The number of seeds that the search found a confirmation to need.
    fitted_seeds: int | None = None

    @property
    def id(self) -> str:
        if self.source:
            return digest(self.source, self.sequence)
        return digest(self.study, self.number, self.setting)


class RunSpec(Model):
    """One run to train. Without a study it is the reference. Equal specs give equal results."""

    study: str | None
    method: str | None
    setting: Setting
    sequence: str
    tasks: int | None
    seed: int
    phase: Phase

    @property
    def key(self) -> str:
        return digest(self.study, self.setting, self.sequence, self.tasks, self.seed, self.phase)

    @property
    def reference(self) -> "RunSpec":
        return self.model_copy(update={"study": None, "method": None, "setting": {}})


class RunRecord(Record):
    """What came back from one run."""

    folder = "runs"
    token: str = Field(default_factory=_unique)
    spec: RunSpec
    verdict: Verdict
    outcome: Outcome | None = None
    #: Why it is not complete: a line, or a traceback.
    error: str | None = None
    #: The file, within the sweep's folder, of what it printed and its traceback, if there is any.
    log: str | None = None
    #: With the trial's own overrides.
    protocol: Protocol
    fingerprint: dict[str, str]
    code: dict[str, str]
    #: Library versions, device and threads.
    environment: dict[str, Any] = {}
    #: How many tasks a checkpoint supplied.
    resumed_tasks: int = 0
    #: How long its worker was busy. The outcome's seconds also count resumed and shared tasks.
    worker_seconds: float = 0

    @property
    def seconds_spent(self) -> float:
        """Scoring included, and tasks that a checkpoint supplied too."""
        return max(self.worker_seconds, self.outcome.seconds if self.outcome else 0)

    @property
    def id(self) -> str:
        return f"{self.spec.key}-{self.token}"


#: In an order in which a record refers only to earlier kinds.
KINDS: tuple[type[Record], ...] = (
    SequenceRecord,
    StudyRecord,
    LaunchRecord,
    TrialRecord,
    RunRecord,
)
