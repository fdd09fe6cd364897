"""The keys of the commands. `--help` is written from these classes."""

from dataclasses import dataclass
from typing import Literal

from clmodels.options import option
from clmodels.protocol import NormStats
from clmodels.speed.acceleration import Acceleration

Device = Literal["auto", "cpu", "cuda", "mps"]
Sampler = Literal["tpe", "gp", "nsga-ii", "random"]


@dataclass(frozen=True)
class TrialOptions:
    """Options of every method's trials, to pin or to search. The reference ignores them."""

    norm_stats: NormStats = option("shared", "Batch-norm running statistics")
    learning_rate: float | None = option(
        None, "The trials' learning rate; auto is the protocol's", above=0, none_means="auto"
    )


@dataclass(frozen=True)
class Machine(Acceleration):
    """Where the images are, and what trains on them."""

    data: str | None = option(
        None,
        "Where data sets are, or are downloaded to; auto is $CLMODELS_DATA, else a cache folder",
        none_means="auto",
    )
    device: Device = option("auto", "Where to train; auto is cuda where there is a GPU, else cpu")

    @property
    def acceleration(self) -> Acceleration:
        return Acceleration(self.precision, self.cuda_graph, self.deterministic)


@dataclass(frozen=True)
class TrainingSettings(Machine, TrialOptions):
    """The keys that `sweep.launch` and `sweep.train` share."""

    seq: str | None = option(
        None, "A named sequence (c10-k-2, digits-2, ...) or a YAML file", none_means="required"
    )
    protocol: str = option(
        "auto", "quick, thesis, thesis-relu or thesis-single-head; auto is thesis with a GPU"
    )


@dataclass(frozen=True)
class TrainSettings(TrainingSettings):
    method: str = option("vanilla", "A name, names joined by +, or FILE.py:CLASS")
    seed: int = option(0, "Fixes images, weights and batches", at_least=0, at_most=2**31)
    split: Literal["validation", "test"] = option("validation", "The images that score the run")
    tasks: int | None = option(None, "Train only the first tasks", at_least=1, none_means="all")
    reference: bool = option(True, "Train the reference too, which intransigence needs")
    probes: bool = option(False, "Also measure drift, free capacity and accuracy during tasks")
    threads: int = option(
        1, "CPU threads; with 1 a sweep's runs repeat exactly", at_least=1, at_most=1024
    )
    format: Literal["text", "json"] = option("text", "json prints the figures and nothing else")


@dataclass(frozen=True)
class OutAndCluster:
    """Where sweeps are kept, and where they run."""

    out: str = option("runs", "The folder that holds the sweeps and MLflow's database")
    cluster: str = option(
        "auto",
        "local, a cluster YAML, or the address of a Ray that this machine is part of; "
        "auto is the cluster that is up, else local",
    )


@dataclass(frozen=True)
class Location(OutAndCluster):
    """Which sweep a command is about."""

    name: str | None = option(None, "The sweep's name, and its folder in out", none_means="auto")


@dataclass(frozen=True)
class Scheduling:
    """What a sweep may take. None of it changes what a run measures."""

    cpus: int | None = option(
        None, "Most CPU cores to use", at_least=1, at_most=1_000_000, none_means="all"
    )
    gpus: int | None = option(
        None, "Most GPUs to use", at_least=0, at_most=1_000_000, none_means="all"
    )
    gpus_per_trial: float | None = option(
        None,
        "Share of a GPU for each run; auto is 0.25 where there are GPUs",
        at_least=0,
        at_most=1,
        none_means="auto",
    )
    max_concurrent: int | None = option(
        None, "Most runs at once", at_least=1, at_most=1_000_000, none_means="auto"
    )
    time_budget: str | None = option(None, "Stop after this long, such as 90s, 45m or 2h")
    worker_timeout: str = option("15m", "Give up when no worker has arrived for this long")
    checkpoint_every: str = option("3m", "Unsaved work after which a run saves, at a task's end")
    keep_models: bool = option(False, "Keep each run's final weights in <out>/<name>/models/")

    @property
    def scheduling(self) -> "Scheduling":
        """These keys alone, without those of a subclass."""
        return Scheduling(**{name: getattr(self, name) for name in vars(Scheduling())})

    @property
    def allows_gpu(self) -> bool:
        return 0 not in (self.gpus, self.gpus_per_trial)


@dataclass(frozen=True)
class LaunchSettings(Scheduling, Location, TrainingSettings):
    methods: tuple[str, ...] = option(
        ("vanilla", "l2", "ewc", "lwf", "aux-us"),
        "Names, with + to combine; all; FILE.py:CLASS; in a config file, labelled variants",
    )
    trials: int = option(
        40, "Trials a method", at_least=1, at_most=100_000, by_protocol={"quick": 12}
    )
    ladder: int = option(
        9,
        "How many of them step through the strength's whole range",
        at_least=0,
        at_most=100,
        by_protocol={"quick": 5},
    )
    seeds: int = option(
        3,
        "Runs a trial; 0 skips the search, and confirms each method at its pins and defaults",
        at_least=0,
        at_most=1000,
        by_protocol={"quick": 1},
    )
    objectives: tuple[str, ...] = option(
        ("forgetting", "intransigence"), "The two measures that the search trades"
    )
    space: str | None = option(None, "A file or folder of search spaces, over the shipped ones")
    sampler: Sampler = option("tpe", "Optuna's sampler")
    tune_tasks: int | None = option(
        None, "Search on the first tasks only; confirm on all", at_least=2, none_means="all"
    )
    confirm: int = option(
        10,
        "Fresh seeds for each confirmed point; 0 skips the confirmation",
        at_least=0,
        at_most=1000,
        by_protocol={"quick": 5},
    )
    confirm_points: int = option(
        5, "Points of each front to confirm", at_least=1, at_most=100, by_protocol={"quick": 2}
    )
    confirm_trials: tuple[str, ...] = option((), "Trials to confirm besides, such as ewc/7")
    confirm_on: tuple[str, ...] = option((), "Sequences to confirm on, in place of seq")
    score_halfway: bool = option(True, "The confirmation also scores in the middle of each task")
    redo: tuple[str, ...] = option((), "Methods to start afresh; their old records are kept")
    dry_run: bool = option(False, "Print the plan and its cost, and stop")


@dataclass(frozen=True)
class ReproduceSettings(Scheduling, OutAndCluster, Machine):
    table: tuple[str, ...] = option(
        (), "Tables of the thesis: 3.1 to 3.3, 4.1, 4.2, 5.1 to 5.5, all"
    )
    figure: tuple[str, ...] = option((), "Its figure 4.9")
    seq: tuple[str, ...] = option((), "Only these of their sequences")
    methods: tuple[str, ...] = option((), "Only these of their rows")
    protocol: Literal["auto", "quick", "thesis"] = option(
        "auto", "thesis is the experiment's own; auto is that with a GPU"
    )
    seeds: int = option(10, "Runs a figure", at_least=1, at_most=1000, by_protocol={"quick": 3})
    dry_run: bool = option(False, "Say how long it will take, and stop")


@dataclass(frozen=True)
class StopSettings(Location):
    down: bool = option(False, "Then copy the cluster's results, verify them, and tear it down")
