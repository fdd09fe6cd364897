"""The checks of `sweep.launch`'s keys that need neither PyTorch nor data, and so come first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clmodels.data.sequencefile import sequence_name
from clmodels.errors import InputError, match_name
from clmodels.options import options_of
from clmodels.protocol import Protocol
from sweep.keys.arguments import read_arguments, split_arguments
from sweep.keys.durations import seconds
from sweep.keys.settings import LaunchSettings
from sweep.plan.earlier import NOT_KEPT, ONCE, Earlier
from sweep.plan.grid import PREFIX, Grid, take_grid
from sweep.plan.keys import Keys, sort_keys
from sweep.results.describe import changed_fields
from sweep.results.measures import MEASURES
from sweep.store.folder import HEADER
from sweep.store.records import digest

_UNSAFE = r'[<>:"/\\|?*\x00-\x1f]'
#: What else lies in `out`. The database has companions, such as `mlflow.db-wal`.
_TAKEN = r"mlflow\.db.*|mlartifacts.*|comparisons|reproduced"


@dataclass(frozen=True)
class Request:
    keys: Keys[LaunchSettings]
    #: In a resumed sweep, None stands for all that it has.
    methods: Any
    added: Any
    space: Any
    #: Of the methods' options.
    grid: Grid
    objectives: tuple[str, ...]
    #: None where the user gave none.
    rank_by: str | None
    typed: dict[str, str]
    #: The keys of the command and its config file, without those of `earlier`.
    given: dict[str, Any]
    earlier: Earlier | None = None
    #: Where one command makes several sweeps: its `name`, and its keys as they were typed.
    group: str | None = None
    whole_command: dict[str, str] | None = None
    #: Not if it was called from Python.
    has_command: bool = True

    def arguments(self, protocol: str, folder: Path, *, whole: bool = False) -> tuple[str, ...]:
        """The arguments that resume this sweep, or all those of its command."""
        if not self.has_command:
            return f"name={(whole and self.group) or folder.name}", f"out={folder.parent}"
        typed = self.whole_command if whole and self.whole_command is not None else self.typed
        pinned = typed if self.earlier else typed | {"protocol": protocol}
        return tuple(f"{key}={value}" for key, value in pinned.items() if key not in ONCE)

    def keys_to_keep(self, protocol: str, space: dict[str, Any]) -> dict[str, Any]:
        keys = _over(self.earlier, self.given) | {"protocol": protocol, "space": space}
        return {key: value for key, value in keys.items() if key not in NOT_KEPT}

    def folder(self, sequence: str, protocol: Protocol) -> Path:
        settings = self.keys.settings()
        changed = changed_fields(protocol, sequence)
        words = [re.sub(_UNSAFE, "-", sequence).lstrip(".")[:80], protocol.name]
        words += [digest(changed)[:6]] if changed else []
        words += [f"seed{settings.seed}"] if settings.seed else []
        folder = Path(settings.out) / (settings.name or "-".join(words))
        blocker = next(path for path in [folder, *folder.absolute().parents] if path.exists())
        if not blocker.is_dir():
            raise InputError(
                f"The sweep can't be saved in {folder}: {blocker} is a file. "
                "Give another name= or out=."
            )
        foreign = blocker == folder and any(p.name[0] != "." for p in folder.iterdir())
        if foreign and not (folder / HEADER).exists():
            raise InputError(
                f"{folder} contains other files and is not a sweep. Give another name= or out=."
            )
        return folder


def read_request(argv: Sequence[str]) -> Request:
    return request_of(read_arguments(argv), split_arguments(argv))


def request_of(
    given: dict[str, Any], typed: dict[str, str], earlier: Earlier | None = None
) -> Request:
    """`given` are all the keys of one sweep, and `typed` those of the command line alone."""
    arguments = _over(earlier, given)
    named = str(arguments.get("protocol")).strip().casefold()
    usual = options_of(LaunchSettings)["methods"].default_for(named)
    methods = arguments.pop("methods", None if earlier else usual)
    added, _ = arguments.pop("add", ()), arguments.pop("space", None)
    space, grid = given.get("space"), take_grid(arguments)
    for key in grid:
        if key.startswith("protocol."):
            raise InputError(f"A stored sweep has one protocol, so grid.{key} needs a new name=.")
    keys = sort_keys(LaunchSettings, arguments)
    settings = keys.settings()
    for seq in (keys.seq, *settings.confirm_on):
        sequence_name(seq)
    keys.protocol_name(has_gpu=False)
    for key in ("time_budget", "worker_timeout", "checkpoint_every"):
        seconds(getattr(settings, key) or "0", key)
    if settings.name is not None:
        _check_name(settings.name)
    if settings.gpus_per_trial and settings.gpus_per_trial < 0.01:
        raise InputError("gpus_per_trial must be 0, or from 0.01 to 1.")
    if settings.confirm == 0 and (settings.confirm_trials or settings.confirm_on):
        raise InputError(
            "confirm=0 skips the confirmation, but confirm_trials and confirm_on need it. "
            "Remove them, or set confirm to 1 or more."
        )
    if settings.seeds == 0:
        _check_unsearched(settings, space)
    if settings.seeds is not None and settings.repeats:
        raise InputError(
            f"repeats needs seeds=auto. With seeds={settings.seeds}, every trial already runs on "
            "all of the search's seeds. Remove one of the two keys."
        )
    for key in ("redo", "accept_edits"):
        if key in keys.given and key not in typed:
            raise InputError(
                f"{key} is not allowed in a config file, because it would act again at every "
                "resume. Give it on the command line."
            )
    rank_by = match_name(settings.rank_by, MEASURES, "rank_by") if settings.rank_by else None
    objectives = _objectives(settings.objectives)
    return Request(keys, methods, added, space, grid, objectives, rank_by, typed, given, earlier)


def _over(earlier: Earlier | None, given: dict[str, Any]) -> dict[str, Any]:
    """A value that is given replaces a stored grid of that option, and the other way round."""
    names = {key.removeprefix(PREFIX) for key in given}
    stored = earlier.keys if earlier else {}
    return {key: stored[key] for key in stored if key.removeprefix(PREFIX) not in names} | given


def _check_unsearched(settings: LaunchSettings, space: Any) -> None:
    if settings.confirm == 0:
        raise InputError(
            "seeds=0 skips the search and confirm=0 skips the confirmation, so there is nothing "
            "to train. Set one of them to 1 or more."
        )
    if space or settings.tune_tasks or settings.confirm_trials:
        raise InputError(
            "seeds=0 skips the search, but space, tune_tasks and confirm_trials need it. "
            "Remove them, or set seeds to 1 or more."
        )


def _objectives(given: Sequence[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(match_name(name, MEASURES, "objective") for name in given))
    if len(names) not in (1, 2) or len(given) != len(names):
        raise InputError(
            f"objectives must be one measure or two different measures from: {', '.join(MEASURES)}."
        )
    return names


def _check_name(name: str) -> None:
    if re.fullmatch(_TAKEN, name.casefold()):
        raise InputError(
            f"name={name} is not allowed: that name is reserved for other files in the output "
            "folder. Choose another name."
        )
    if re.search(_UNSAFE, name) or name[0] == "." or name[-1] == ".":
        raise InputError(
            f"name={name} is not allowed: it becomes a folder name, so it may not start or end "
            'with a dot, or contain any of <>:"/\\|?*.'
        )
    if len(name.encode()) > 120:
        raise InputError(f"name={name[:20]}... is too long: it may have at most 120 bytes.")
