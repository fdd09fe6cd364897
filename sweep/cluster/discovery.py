"""Finding the cluster that the `cluster` key means. Nothing here starts one."""

import logging
from dataclasses import replace
from pathlib import Path

from clmodels.errors import InputError
from sweep.cluster.cluster import Cluster
from sweep.cluster.config import ClusterConfig
from sweep.cluster.existing_ray import address_in_environment, is_address
from sweep.cluster.head import Unreachable
from sweep.cluster.known import KnownCluster, forget, known_clusters, remember
from sweep.cluster.launcher import locate_head
from sweep.cluster.remains import SavedSweeps, Source, collect_elsewhere
from sweep.errors import SweepError

log = logging.getLogger(__name__)


class _NotUp(InputError):
    def __init__(self, known: KnownCluster, path: Path) -> None:
        super().__init__(
            f"The cluster {known.config.name!r} is not up. Start it with `ray up {path}`, "
            "or give cluster=local."
        )
        self.known = known


def copy_results(cluster: str, out: Path) -> Cluster | None:
    """Merge a cluster's sweeps into `out`, whether or not it is up. It is returned if it is."""
    try:
        found = find_cluster(cluster, out)
    except _NotUp as error:
        if not _collect(error.known, None, out):
            raise
        return None
    if found:
        found.pull(out)
    return found


def find_cluster(cluster: str, out: Path | None = None) -> Cluster | None:
    """None means that the driver runs in this process, alone or in the Ray at that address.

    Where `auto` finds that a cluster has gone down, its results are first merged into `out`.
    """
    if cluster == "auto":
        return None if address_in_environment() else _the_one_that_is_up(out)
    if cluster.casefold().endswith((".yaml", ".yml")):
        return _named(Path(cluster).expanduser())
    if cluster == "local" or is_address(cluster):
        return None
    raise InputError(
        f"cluster={cluster} is not auto, local, a YAML file, or the HOST:PORT of a Ray "
        "that this machine is part of (such as 127.0.0.1:6379)."
    )


def _named(path: Path) -> Cluster:
    config = ClusterConfig.read(path)
    same = [item for item in known_clusters() if item.config.identity == config.identity]
    # On a cloud, what Ray filled in has the ssh key too. A lab's file has all, and may be newer.
    known = same[0] if same else KnownCluster(config)
    try:
        cluster = _connect(replace(known, config=config) if config.is_lab else known)
    except SweepError as error:
        raise SweepError(f"The cluster {config.name!r} can't be reached: {error}.") from None
    if cluster is None:
        raise _NotUp(known if known.config.has_bucket else KnownCluster(config), path)
    return cluster


def _the_one_that_is_up(out: Path | None) -> Cluster | None:
    clusters = [
        cluster
        for known in known_clusters()
        if known.config.is_for_sweeps and (cluster := _connect_or_warn(known, out))
    ]
    if len(clusters) > 1:
        raise InputError(
            f"Several clusters are up: {', '.join(cluster.name for cluster in clusters)}. "
            "Choose one with cluster=FILE.yaml, or give cluster=local."
        )
    return clusters[0] if clusters else None


def _connect_or_warn(known: KnownCluster, out: Path | None) -> Cluster | None:
    name = known.config.name
    try:
        cluster = _connect(known)
    except SweepError as error:
        log.warning(
            "The cluster %r may be up, but can't be reached: %s. The command continues without it. "
            "To skip this check, give cluster=local.",
            name,
            error,
        )
        return None
    # A cloud's head costs and holds results even where its Ray has died. A lab's is just a machine.
    if cluster and (cluster.has_ray or not known.config.is_lab):
        return cluster
    if known.host:
        log.warning("The cluster %r is no longer up. The command continues without it.", name)
    if out:
        _collect(known, cluster, out)
        forget(known)
    return None


def _collect(known: KnownCluster, head: Cluster | None, out: Path) -> bool:
    """From a lab's head, or from a bucket. False if there is no such place, or it is empty."""
    source: Source | None = head
    try:
        if known.config.has_bucket and (saved := SavedSweeps(known.config)).names:
            source = saved
        if source:
            source.pull(out)
            collect_elsewhere(known, source, out)
    except SweepError as error:
        raise SweepError(
            f"The cluster {known.config.name!r} is down, and the results that it left could not be "
            f"copied. {str(error).rstrip('.')}. Run the command again when that is fixed, or give "
            "cluster=local to go on without them."
        ) from None
    return source is not None


def _connect(known: KnownCluster) -> Cluster | None:
    """Try the head's last address before asking the cloud. None if the cloud says it is down."""
    if fixed := known.config.fixed_head:
        return _greet(replace(known, host=fixed))
    if known.host:
        try:
            return _greet(known)
        except Unreachable:
            pass
    located = locate_head(known.config)
    if located is None:
        return None
    known.host_keys.unlink(missing_ok=True)  # a new head may have been given the old address
    return _greet(KnownCluster(*located))


def _greet(known: KnownCluster) -> Cluster:
    cluster = Cluster(known)
    if cluster.has_ray or not known.config.is_lab:
        remember(known)
    return cluster
