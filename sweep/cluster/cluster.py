"""A cluster whose head has answered: running, following, stopping and copying its sweeps."""

import logging
import shlex
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from clmodels.errors import InputError
from sweep.cluster import agent
from sweep.cluster.config import ClusterConfig, NodeType, bucket_upkeep, has_gpus
from sweep.cluster.head import SAVE_SECONDS, Head, Unreachable
from sweep.cluster.jobs import RayJob, exit_status, latest_by_sweep
from sweep.cluster.known import KnownCluster, forget, remember_launch
from sweep.cluster.launcher import tear_down
from sweep.cluster.remains import collect_elsewhere
from sweep.cluster.shipping import check_versions, send_code, ship
from sweep.cluster.transfer import Transfer
from sweep.cluster.unfinished import note_cluster_launch
from sweep.errors import DONE, SweepError
from sweep.keys.spelling import command
from sweep.plan.job import Job
from sweep.store.folder import Store
from sweep.store.lock import driver_pid
from sweep.store.merge import refuse_unlike

POLL_SECONDS = 2
#: How often in a row the head may fail to answer before we let go of it.
PATIENCE = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Overview:
    #: The sweeps that the head stores, and whether each has files beside its records.
    stored: dict[str, bool]
    #: Oldest first.
    jobs: list[RayJob]

    def running(self, name: str) -> RayJob | None:
        job = latest_by_sweep(self.jobs).get(name)
        return job if job and job.running else None


class Cluster:
    """Get one from `find_cluster`."""

    def __init__(self, known: KnownCluster) -> None:
        self.name = known.config.name
        self._known = known
        self._head = Head(known)
        self._survey = self._head.ask("survey")
        self.has_ray = self._survey["nodes"] is not None
        self._nodes: list[NodeType] = self._survey["nodes"] or []
        # The head's own copy is what its autoscaler goes by, whatever the file says by now.
        self._config = ClusterConfig(self._survey["config"] or known.config.content)
        self._transfers: dict[Path, Transfer] = {}

    @property
    def node_types(self) -> tuple[NodeType, ...]:
        """What it can grow to. Empty where that is not known."""
        return self._config.node_types(self._nodes) if self.has_ray else ()

    @property
    def has_gpus(self) -> bool:
        return has_gpus([*self.node_types, *self._nodes])

    @property
    def smallest_card(self) -> tuple[str, int] | None:
        return self._config.smallest_card

    def is_running(self, name: str) -> bool:
        return self._overview().running(name) is not None

    def pull(self, out: Path, name: str | None = None) -> None:
        """Merge one of the head's sweeps into `out`, or all that can be."""
        overview = self._overview()
        for each in [name] if name else {**overview.stored, **latest_by_sweep(overview.jobs)}:
            try:
                self._pull(Store(out / each), overview)
            except InputError as error:
                if name:
                    raise
                log.warning("%s", error)

    def run(self, job: Job, watch: Callable[[], None]) -> int:
        """Start the sweep there or attach to it, follow it, and return its driver's exit status."""
        store = job.store
        self._require_ray()
        if pid := driver_pid(store):
            raise InputError(
                f"The sweep {store.name!r} is running on this machine (process {pid}). "
                "Stop it with `python -m sweep.stop cluster=local`, or give another name=."
            )
        overview = self._overview()
        self._pull(store, overview)
        if store.exists():
            stored, asked = Store(store.folder).read_new(), (*job.sequences, *job.studies)
            refuse_unlike(store.name, store.header(), stored, job.header, asked)
        self._transfer(store).push(store.name)
        remember_launch(self._known, store.folder)
        attached = overview.running(store.name)
        if attached:
            _warn_of_other_arguments(job, attached)
        driver = attached or self._send(job)
        try:
            if not attached:
                note_cluster_launch(store, driver.cluster_launch)
                self._head.ask("submit", seconds=300, job=driver.id, labels=driver.labels)
            verb = "Attached to the driver" if attached else "Started the driver"
            print(f"{verb} on the head. Ctrl-C detaches, and the sweep continues.", flush=True)
            return self._follow(store, driver.id, watch)
        except KeyboardInterrupt:
            log.warning("Detached. %s", self._how_to_return(store))
            raise

    def run_module(self, module: str, job_file: str) -> str:
        """Run one of our modules on a file with this content, as a job, and return its stderr."""
        self._require_ray()
        check_versions(self._survey["versions"])
        job_id = f"check-{uuid.uuid4().hex[:12]}"
        self._head.ask("prepare")
        send_code(self._head, job_id, job_file)
        self._head.ask("submit", seconds=300, job=job_id, labels={}, module=module)
        try:
            while True:
                news = self._head.ask("follow", job=job_id, name=job_id, offset=0)
                if not (news["job"] and news["job"]["running"]):
                    return str(news["log"])
                time.sleep(POLL_SECONDS)
        except KeyboardInterrupt:
            self._head.ask("stop", seconds=3 * agent.STOP_SECONDS, job=job_id)
            raise

    def stop(self, name: str) -> None:
        """End a sweep's driver cleanly, if it is running."""
        if job := self._overview().running(name):
            self._head.ask("stop", seconds=3 * agent.STOP_SECONDS, job=job.id)

    def down(self, out: Path) -> None:
        """Copy every sweep into `out`, verify the copies, and only then tear the cluster down."""
        overview = self._idle_overview()
        try:
            for name in overview.stored:
                self._pull(Store(out / name), overview, verify=True)
            collect_elsewhere(self._known, self, out)
        except (InputError, SweepError) as error:
            raise type(error)(f"{str(error).rstrip('.')}. The cluster is still up.") from None
        if self._idle_overview() != overview:
            raise SweepError(
                "A job ran while the results were being copied, so the cluster is still up. "
                "Run the command again."
            )
        print(f"Copied to {out} and verified: {', '.join(overview.stored) or 'no sweep'}.")
        if self._config.has_bucket:
            self._save_last_results()
        try:
            tear_down(self._known.config)
            if self._known.config.is_lab:  # `ray down` skips it once its file in /tmp is gone
                self._head.ask("stop_ray", seconds=120)
        except SweepError as error:
            raise SweepError(
                f"The results are safe, but the cluster {self.name!r} may still be up: {error}. "
                "Run `ray down` with its YAML file."
            ) from None
        forget(self._known, torn_down=True)
        print(f"The cluster {self.name} is down.")

    def _save_last_results(self) -> None:
        try:
            self._head.ask("save", seconds=SAVE_SECONDS)
        except SweepError as error:
            log.warning("The bucket may lack some results, but this machine has all. %s.", error)
        else:
            print(bucket_upkeep(self._config.bucket_address))

    def _require_ray(self) -> None:
        if not self.has_ray:
            raise SweepError(f"Ray is not running on the cluster {self.name!r}. Run `ray up`.")

    def _overview(self) -> _Overview:
        answer = self._head.ask("overview")
        if answer["unsaved"]:
            log.warning(
                "The head is not saving new results in the bucket. %s. Until that is fixed, only "
                "the copies on this machine would outlive a head that fails.",
                answer["unsaved"],
            )
        return _Overview(answer["stored"], [RayJob(**job) for job in answer["jobs"]])

    def _idle_overview(self) -> _Overview:
        overview = self._overview()
        if busy := [job.sweep or f"Ray's job {job.id}" for job in overview.jobs if job.running]:
            raise InputError(
                f"The cluster {self.name!r} stays up, since it is running {', '.join(busy)}. "
                "Wait until that ends, or stop a sweep with `python -m sweep.stop name=NAME`."
            )
        return overview

    def _send(self, job: Job) -> RayJob:
        check_versions(self._survey["versions"])
        if self._config.is_lab and (absent := self._config.absent_workers(self._nodes)):
            log.warning("%d of the cluster's workers have not joined yet.", absent)
        driver = RayJob.of(job)
        ship(self._head, PurePosixPath(self._survey["root"]), driver.id, job, self.node_types)
        return driver

    def _follow(self, store: Store, job_id: str, watch: Callable[[], None]) -> int:
        offset, files, failures = 0, 0, 0
        while True:
            try:
                news = self._head.ask("follow", job=job_id, name=store.name, offset=offset)
                print(news["log"], end="", file=sys.stderr, flush=True)
                offset, job = news["offset"], news["job"] and RayJob(**news["job"])
                ended = not (job and job.running)
                if ended or news["files"] != files:
                    self._pull(store, self._overview())
                files, failures = news["files"], 0
            except Unreachable as error:
                failures += 1
                if failures == PATIENCE:
                    raise SweepError(
                        f"Lost the connection to the cluster: {error}. {self._how_to_return(store)}"
                    ) from None
                if failures == 1:
                    log.warning("Trying the cluster again: %s.", error)
                time.sleep(POLL_SECONDS * failures)
                continue
            watch()
            if ended:
                return exit_status(job)
            time.sleep(POLL_SECONDS)

    def _pull(self, store: Store, overview: _Overview, *, verify: bool = False) -> None:
        if (has_others := overview.stored.get(store.name)) is not None:
            try:
                self._transfer(store).pull(store.name, other_files=has_others, verify=verify)
            except InputError as error:
                raise InputError(
                    f"The cluster's sweep {store.name!r} can't be merged into {store.folder}. "
                    f"To copy it to another folder, give out=. {error}"
                ) from None
        if job := latest_by_sweep(overview.jobs).get(store.name):
            note_cluster_launch(store, None if job.status == DONE else job.cluster_launch)

    def _transfer(self, store: Store) -> Transfer:
        out = store.folder.parent
        return self._transfers.setdefault(out, Transfer(self._head, out))

    def _how_to_return(self, store: Store) -> str:
        where = [f"out={store.folder.parent}", f"name={store.name}"]
        if self._config.has_bucket:
            kept = f"saved in {self._config.bucket_address}"
        else:
            kept = "only on the head node until they are copied"
            kept += "" if self._config.is_lab else ", so `ray down` would lose them"
        return (
            f"The sweep continues on the cluster {self.name!r}. Its new results are {kept}. "
            "The same command attaches again. "
            "To stop the sweep, copy its results and shut the cluster down, run "
            f"`{command('stop', [*where, 'down=true'])}`."
        )


def _warn_of_other_arguments(job: Job, running: RayJob) -> None:
    ours, theirs = (
        {word for word in words if not word.startswith(("cluster=", "out="))}
        for words in (job.arguments, running.arguments)
    )
    if ours != theirs:
        log.warning(
            "Attaching to the sweep as it was launched: %s. "
            "Your new settings are not used. To use them, stop the sweep and launch it again.",
            shlex.join(running.arguments),
        )
