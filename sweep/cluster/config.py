"""What we read from a cluster's YAML, as written or as Ray filled it in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from clmodels.errors import InputError
from clmodels.files.yamlfile import read_yaml
from sweep.store.records import digest

DEFAULT_PYTHON = "~/clsweep/venv/bin/python"
OUR_PROVIDER = "sweep.cluster.provider.Aws"
#: Without credentials, boto3 would ask EC2's metadata address for some, even on a laptop.
NO_METADATA = "AWS_EC2_METADATA_DISABLED"

#: By the family of an AWS instance type, its GPU and the GiB that a program can get of it.
_CARDS = {
    "g4dn": ("T4", 15),
    "g5": ("A10G", 22.5),
    "g6": ("L4", 22.5),
    "g6e": ("L40S", 45),
    "p4d": ("A100", 40),
    "p4de": ("A100", 80),
    "p5": ("H100", 80),
}

#: A kind of node: its "CPU" and "GPU", and "count", how many of them there can be.
NodeType = dict[str, float]


@dataclass(frozen=True)
class ClusterConfig:
    content: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        read_yaml(path)  # for its messages; Ray needs the values typed
        config = cls(yaml.safe_load(path.read_bytes()))
        if lacking := config.lacking:
            raise InputError(
                f"{path} is not a cluster YAML: it has no {lacking}. "
                "Start from cluster.yaml or cluster-lab.yaml."
            )
        if config._get("docker", "container_name"):
            raise InputError(
                f"{path} runs Ray in Docker, where sweep.launch can't reach it. Remove the "
                "`docker` key, or launch inside the head's container with cluster=127.0.0.1:6379."
            )
        return config

    @property
    def lacking(self) -> str | None:
        """The first key that we need and can't find."""
        needed = [("cluster_name",), ("provider", "type"), ("auth", "ssh_user")]
        needed += [("provider", "head_ip")] if self.is_lab else []
        return next((".".join(keys) for keys in needed if not self._get(*keys)), None)

    @property
    def name(self) -> str:
        return str(self.content["cluster_name"])

    @property
    def identity(self) -> str:
        """Equal for two versions of a file that describe the same running cluster."""
        cloud = "aws" if self.has_bucket else self._get("provider", "type")
        place = [self._get("provider", key) for key in ("region", "head_ip")]
        return digest(self.name, [cloud, *place])

    @property
    def is_for_sweeps(self) -> bool:
        return not self.lacking and bool(self._get("metadata", "sweep_python"))

    @property
    def is_lab(self) -> bool:
        return bool(self._get("provider", "type") == "local")

    @property
    def has_bucket(self) -> bool:
        """Its name is filled in by `ray up`, and the head's copy has only that."""
        provider = self.content["provider"]
        return provider.get("module") == OUR_PROVIDER or "bucket" in provider

    @property
    def bucket_address(self) -> str:
        return f"s3://{self._get('provider', 'bucket')}/{self.name}/"

    @property
    def results_are_copied(self) -> bool:
        """Set by `sweep.stop down=true`, so that the head is deleted even if its bucket fails."""
        return bool(self._get("provider", "results_are_copied"))

    def with_results_copied(self) -> Self:
        provider = self.content["provider"] | {"results_are_copied": True}
        return type(self)(self.content | {"provider": provider})

    @property
    def python(self) -> str:
        return str(self._get("metadata", "sweep_python") or DEFAULT_PYTHON)

    @property
    def auth(self) -> dict[str, Any]:
        return dict(self.content["auth"])

    @property
    def fixed_head(self) -> str | None:
        """The head's address, unless only a cloud can tell."""
        provider = self.content["provider"]
        return str(provider.get("external_head_ip", provider["head_ip"])) if self.is_lab else None

    @property
    def smallest_card(self) -> tuple[str, int] | None:
        """Its name and its bytes, among the GPUs that the instance types are known to have."""
        kinds = (self._get("available_node_types") or {}).values()
        types = (kind.get("node_config", {}).get("InstanceType", "") for kind in kinds)
        known = filter(None, (_CARDS.get(each.partition(".")[0]) for each in types))
        cards = [(name, int(size * 2**30)) for name, size in known]
        return min(cards, key=lambda card: card[1], default=None)

    def absent_workers(self, live: Sequence[NodeType]) -> int:
        """How many of a lab's machines have not joined."""
        listed = len(self._get("provider", "worker_ips") or ())
        return max(int(min(listed, self.content.get("max_workers", listed))) + 1 - len(live), 0)

    def node_types(self, live: Sequence[NodeType]) -> tuple[NodeType, ...]:
        """All that the cluster can grow to, head included, given its live nodes' resources."""
        if self.is_lab:
            promised, absent = self._get("metadata", "worker_resources"), self.absent_workers(live)
            if absent and not promised:
                return ()
            awaited = [_node_type(promised, absent)] if absent else []
            return (*(_node_type(node, 1) for node in live), *awaited)
        most = self.content["max_workers"]
        types = []
        for name, kind in self.content["available_node_types"].items():
            is_head = name == self.content["head_node_type"]
            workers = min(kind.get("max_workers", 0 if is_head else most), most)
            types.append(_node_type(kind["resources"], workers + is_head))
        return tuple(kind for kind in types if kind["count"])

    def _get(self, *keys: str) -> Any:
        value: Any = self.content
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def bucket_upkeep(address: str) -> str:
    return (
        f"The private bucket {address} keeps the cluster's results, for about $0.02 per GB a "
        f"month. To delete them there, run `aws s3 rm --recursive {address}` while the cluster is "
        "down."
    )


def has_gpus(nodes: Iterable[NodeType]) -> bool:
    return any(node.get("GPU") for node in nodes)


def _node_type(resources: dict[str, Any], count: int) -> NodeType:
    return {key: float(resources.get(key, 0)) for key in ("CPU", "GPU")} | {"count": float(count)}
