"""A cluster whose head has answered: running, following, stopping and copying its sweeps."""

import json
import logging
import platform
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from clmodels.errors import InputError
from sweep.cli.values import command
from sweep.cluster import agent
from sweep.cluster.config import ClusterConfig, NodeType, describe_size
from sweep.cluster.head import Head, Unreachable
from sweep.cluster.known import KnownCluster, forget
from sweep.cluster.launcher import tear_down
from sweep.cluster.shipping import ship
from sweep.cluster.transfer import Transfer
from sweep.cluster.whereabouts import Whereabouts, note_whereabouts
from sweep.errors import SweepError
from sweep.job import Job
from sweep.store.folder import Store
from sweep.store.lock import driver_pid
from sweep.store.merge import refuse_unlike

POLL_SECONDS = 2
#: How often in a row the head may fail to answer before we let go of it.
PATIENCE = 10

#: One of Ray's jobs, as `agent` sums it up.
RayJob = dict[str, Any]

log = logging.getLogger(__name__)


class Cluster:
    """Get one from `find_cluster`."""

    def __init__(self, known: KnownCluster) -> None:
        self._known = known
        self._head = Head(known)
        self._survey = self._head.ask("survey")
        self._nodes: list[dict[str, float]] = self._survey["nodes"] or []
        # The head's own copy is what its autoscaler goes by, whatever the file says by now.
        self._config = ClusterConfig(self._survey["config"] or known.config.content)
        self._transfers: dict[Path, Transfer] = {}

    @property
    def name(self) -> str:
        return self._known.config.name

    @property
    def has_ray(self) -> bool:
        return self._survey["nodes"] is not None

    @property
    def node_types(self) -> tuple[NodeType, ...]:
        """What it can grow to. Empty where the nodes that are up are all there will be."""
        return self._config.node_types(self._nodes)

    @property
    def has_gpus(self) -> bool:
        return any(node.get("GPU") for node in (*self.node_types, *self._nodes))

    @property
    def description(self) -> str:
        size = describe_size(self.node_types, self._nodes)
        return f"the cluster {self.name!r} ({size}; head {self._head.host})"

    @property
    def running(self) -> list[str]:
        """The names of the sweeps that are running there."""
        latest = _latest_jobs(self._head.ask("overview"))
        return [name for name, job in latest.items() if job["running"]]

    def is_running(self, name: str) -> bool:
        return name in self.running

    def pull(self, out: Path, name: str | None = None) -> None:
        """Merge one of the head's sweeps into `out`, or all that can be."""
        overview = self._head.ask("overview")
        for each in [name] if name else {**overview["sweeps"], **_latest_jobs(overview)}:
            try:
                self._pull(Store(out / each), overview)
            except InputError as error:
                if name:
                    raise
                log.warning("%s", error)

    def run(self, job: Job, watch: Callable[[], None]) -> int:
        """Start the sweep there, or attach to it. Follow it, and return its driver's exit status."""
        store = job.store
        if not self.has_ray:
            raise SweepError(f"Ray is not running on {self.description}. Run `ray up` again.")
        if pid := driver_pid(store):
            raise InputError(
                f"The sweep {store.name!r} is running on this machine (process {pid}). "
                "End it with sweep.stop cluster=local, or give another name=."
            )
        overview = self._head.ask("overview")
        self._pull(store, overview)
        if store.exists():
            stored, asked = Store(store.folder).read_new(), (*job.sequences, *job.studies)
            refuse_unlike(store.name, store.header(), stored, job.header, asked)
        latest = _latest_jobs(overview).get(store.name)
        attached = latest if latest and latest["running"] else None
        if attached:
            _warn_of_other_arguments(job, attached)
        job_id, labels = (attached["id"], attached["labels"]) if attached else self._prepare(job)
        try:
            if not attached:
                _note(store, {"labels": labels, "status": None})
                self._head.ask("submit", seconds=300, job=job_id, labels=labels)
            return self._follow(store, job_id, watch)
        except KeyboardInterrupt:
            log.warning("Detached. %s", self._how_to_return(store))
            raise

    def stop(self, name: str) -> bool:
        """End a sweep's driver cleanly, and say whether it was running."""
        job = _latest_jobs(self._head.ask("overview")).get(name)
        if not (job and job["running"]):
            return False
        self._head.ask("stop", seconds=3 * agent.STOP_SECONDS, job=job["id"])
        return True

    def down(self, out: Path) -> None:
        """Copy every sweep into `out`, verify the copies, and only then tear the cluster down."""
        overview = self._idle_overview()
        try:
            for name in overview["sweeps"]:
                self._pull(Store(out / name), overview, verify=True)
        except (InputError, SweepError) as error:
            raise type(error)(f"{str(error).rstrip('.')}. The cluster is still up.") from None
        if self._idle_overview()["jobs"] != overview["jobs"]:
            raise SweepError("A job ran during the copy, so the cluster is still up. Try again.")
        try:
            tear_down(self._known.config)
            if self._known.config.is_lab:  # `ray down` skips it once its file in /tmp is gone
                self._head.ask("stop_ray", seconds=120)
        except SweepError as error:
            raise SweepError(
                f"The results are safe in {out}, but {self.description} may still be up: {error}. "
                "Run `ray down` with its YAML file."
            ) from None
        forget(self._known, torn_down=True)

    def _idle_overview(self) -> dict[str, Any]:
        overview: dict[str, Any] = self._head.ask("overview")
        busy = [
            f"the sweep {job['labels']['sweep']!r}" if "sweep" in job["labels"] else job["id"]
            for job in overview["jobs"]
            if job["running"]
        ]
        if busy:
            raise InputError(
                f"The cluster {self.name!r} stays up, since it is running {', '.join(busy)}. "
                "Wait, or end a sweep with sweep.stop name=NAME."
            )
        return overview

    def _prepare(self, job: Job) -> tuple[str, dict[str, str]]:
        """Send all that a job needs, and return its id and the labels that Ray keeps for us."""
        check_versions(self._survey["versions"])
        if self._config.is_lab and (absent := self._config.absent_workers(self._nodes)):
            log.warning("%d of the cluster's workers have not joined yet.", absent)
        job_id = ship(self._head, PurePosixPath(self._survey["root"]), job, self.node_types)
        self._transfer(job.store).push(job.store.name)
        whereabouts = Whereabouts(sequence=job.header.sequence, launched=job.launch.created)
        return job_id, {
            "sweep": job.store.name,
            "arguments": json.dumps(job.launch.arguments),
            "whereabouts": whereabouts.model_dump_json(),
        }

    def _follow(self, store: Store, job_id: str, watch: Callable[[], None]) -> int:
        offset, files, failures = 0, 0, 0
        while True:
            try:
                news = self._head.ask("follow", job=job_id, name=store.name, offset=offset)
                print(news["log"], end="", file=sys.stderr, flush=True)
                offset, job = news["offset"], news["job"]
                ended = not (job and job["running"])
                if ended or news["files"] != files:
                    self._pull(store, self._head.ask("overview"))
                files, failures = news["files"], 0
            except Unreachable as error:
                failures += 1
                if failures == PATIENCE:
                    raise SweepError(
                        f"Lost the cluster: {error}. {self._how_to_return(store)}"
                    ) from None
                if failures == 1:
                    log.warning("Trying the cluster again: %s.", error)
                time.sleep(POLL_SECONDS * failures)
                continue
            if store.exists():
                watch()
            if ended:
                return _exit_status(job)
            time.sleep(POLL_SECONDS)

    def _pull(self, store: Store, overview: dict[str, Any], *, verify: bool = False) -> None:
        if found := overview["sweeps"].get(store.name):
            try:
                self._transfer(store).pull(store.name, models=found["models"], verify=verify)
            except InputError as error:
                raise InputError(
                    f"The cluster's sweep {store.name!r} can't be merged into {store.folder}; "
                    f"another out= would take it. {error}"
                ) from None
        if job := _latest_jobs(overview).get(store.name):
            _note(store, job)

    def _transfer(self, store: Store) -> Transfer:
        out = store.folder.parent
        return self._transfers.setdefault(out, Transfer(self._head, out))

    def _how_to_return(self, store: Store) -> str:
        where = [f"out={store.folder.parent}", f"name={store.name}"]
        return (
            f"The sweep goes on in the cluster {self.name!r}, and its new results live only on "
            "the head until they are copied: `ray down` would lose them. The same command "
            f"attaches again, and `{command('stop', [*where, 'down=true'])}` stops it, copies "
            "them and tears the cluster down."
        )


def check_versions(there: dict[str, str]) -> None:
    """Refuse another Ray. Only source and JSON travel, so other differences are just said."""
    here = {"Python": platform.python_version(), **agent.installed_versions()}
    mend = (
        "Install the tested versions here with `pip install -c constraints.txt -e .`, or, if the "
        "cluster's are the old ones, run `python -m sweep.stop down=true` and `ray up` again."
    )
    for name, version in here.items():
        theirs = there.get(name, "none")
        difference = f"The cluster has {name} {theirs}, and this machine {version}."
        if name == "Ray" and theirs != version:
            raise InputError(f"{difference} {mend}")
        if theirs.split(".")[:2] != version.split(".")[:2]:
            advice = "The YAML's setup_commands choose it." if name == "Python" else mend
            log.warning("%s Runs may give other figures there. %s", difference, advice)


def _latest_jobs(overview: dict[str, Any]) -> dict[str, RayJob]:
    """By sweep. Of two launches at once the first runs, and the driver's lock refuses the second."""
    latest: dict[str, RayJob] = {}
    for job in overview["jobs"]:
        name = job["labels"].get("sweep")
        if name and not (name in latest and latest[name]["running"]):
            latest[name] = job
    return latest


def _note(store: Store, job: RayJob) -> None:
    whereabouts = Whereabouts.model_validate_json(job["labels"]["whereabouts"])
    note_whereabouts(store, None if job["status"] == 0 else whereabouts)


def _warn_of_other_arguments(job: Job, running: RayJob) -> None:
    arguments = json.loads(running["labels"]["arguments"])
    ours, theirs = (
        {word for word in words if not word.startswith(("cluster=", "out="))}
        for words in (job.launch.arguments, arguments)
    )
    if ours != theirs:
        log.warning(
            "Attaching to the sweep as it was launched: %s. "
            "For other settings to take effect, launch again once it has ended or been stopped.",
            shlex.join(arguments),
        )


def _exit_status(job: RayJob | None) -> int:
    if job and job["status"] is not None and job["status"] >= 0:
        return int(job["status"])
    cause = job["message"].partition("\n")[0].rstrip(".") if job else "Ray was stopped or restarted"
    raise SweepError(
        f"The driver on the cluster's head has died ({cause}). The finished trials are copied, "
        "and the same command resumes the sweep."
    )
