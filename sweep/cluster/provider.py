"""What `ray up` and `ray down` do with cluster.yaml, beyond what Ray does on AWS.

They make the bucket and the head's role, and they delete a head only once its results are saved.
This runs where those commands are typed. The head itself is given Ray's own provider.
"""

# Ray's provider has few annotations.
# mypy: allow-untyped-calls

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from ray.autoscaler import sdk
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.cli_logger import cli_logger
from ray.autoscaler.tags import NODE_KIND_HEAD, TAG_RAY_NODE_KIND, TAG_RAY_RUNTIME_CONFIG

from sweep.cluster.bucket import Bucket
from sweep.cluster.config import NO_METADATA, ClusterConfig, bucket_upkeep
from sweep.cluster.head import SAVE_SECONDS, Head
from sweep.cluster.known import KnownCluster
from sweep.cluster.role import create_role, role_name
from sweep.errors import SweepError

os.environ.setdefault(NO_METADATA, "true")  # for Ray's own calls to AWS


class Aws(AWSNodeProvider):
    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        login = provider_config.get("head_login", {})
        self._config = ClusterConfig(
            {"cluster_name": cluster_name, "provider": provider_config, **login}
        )
        self._saved: set[str] = set()

    @staticmethod
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        """It only chooses names, since Ray keeps its answer for later commands."""
        provider = cluster_config["provider"]
        content = sdk.fillout_defaults(cluster_config | {"provider": provider | {"type": "aws"}})
        config = ClusterConfig(content)
        _head_node(content).setdefault("IamInstanceProfile", {"Name": role_name(config)})
        with _ending_the_command():
            bucket = Bucket(config)
        content = dict(AWSNodeProvider.bootstrap_config(content))
        # A provider is handed no other part of the file.
        login = {key: content.get(key) for key in ("auth", "metadata")}
        found = {"bucket": bucket.name, "account": bucket.account, "head_login": login}
        return content | {"provider": provider | found}

    def create_node(self, node_config: dict[str, Any], tags: dict[str, str], count: int) -> Any:
        if tags[TAG_RAY_NODE_KIND] == NODE_KIND_HEAD:
            self._prepare_account(node_config)
        return super().create_node(node_config, tags, count)

    def prepare_for_head_node(self, cluster_config: dict[str, Any]) -> dict[str, Any]:
        """Every `ray up` comes here, also one that keeps its head."""
        self._prepare_account(_head_node(cluster_config))
        cli_logger.print("{}", bucket_upkeep(self._config.bucket_address))
        provider = cluster_config["provider"]
        plain = {key: provider[key] for key in provider if key not in ("module", "head_login")}
        return cluster_config | {"provider": plain | {"type": "aws"}}

    def terminate_node(self, node_id: str) -> None:
        """`ray up` calls this for a head whose `node_config` has been edited."""
        self.terminate_nodes([node_id])

    def terminate_nodes(self, node_ids: list[str]) -> None:
        kinds = {node: self.node_tags(node).get(TAG_RAY_NODE_KIND) for node in node_ids}
        heads = [node for node in node_ids if kinds[node] == NODE_KIND_HEAD]
        super().terminate_nodes([node for node in node_ids if node not in heads])  # the dear ones
        for head in heads:
            was_set_up = TAG_RAY_RUNTIME_CONFIG in self.node_tags(head)
            # `ray down` asks again until EC2 has stopped listing the node.
            if was_set_up and head not in self._saved and not self._config.results_are_copied:
                self._save(head)
                self._saved.add(head)
        super().terminate_nodes(heads)

    def _save(self, head: str) -> None:
        inside = self.provider_config.get("use_internal_ips")
        known = KnownCluster(self._config, (self.internal_ip if inside else self.external_ip)(head))
        known.host_keys.unlink(missing_ok=True)  # this head may have an earlier one's address
        way_on = (
            f"So the head {head} is not deleted, and it still costs money. To copy its results to "
            "this machine and shut it down, run `python -m sweep.stop down=true`. To give them up, "
            f"run `aws ec2 terminate-instances --region {self.provider_config['region']} "
            f"--instance-ids {head}`."
        )
        cli_logger.print("Saving the head's results...")
        with _ending_the_command("The results could not be saved. ", way_on):
            ssh, bucket = Head(known), Bucket(self._config)
            bucket.create()
            ssh.ask("stop_ray", seconds=120)  # so that no result comes after the last save
            ssh.ask("save", seconds=SAVE_SECONDS)
        cli_logger.print("Saved. `python -m sweep.status` copies them to this machine.")
        cli_logger.print("{}", bucket_upkeep(bucket.address))

    def _prepare_account(self, head_node: dict[str, Any]) -> None:
        with _ending_the_command(after="docs/cluster.md lists the permissions that you need."):
            bucket = Bucket(self._config)
            bucket.create()
            if head_node["IamInstanceProfile"] == {"Name": role_name(self._config)}:
                create_role(self._config, bucket)


def _head_node(content: dict[str, Any]) -> dict[str, Any]:
    node: dict[str, Any] = content["available_node_types"][content["head_node_type"]]["node_config"]
    return node


@contextmanager
def _ending_the_command(before: str = "", after: str = "") -> Iterator[None]:
    try:
        yield
    except (SweepError, BotoCoreError, ClientError) as error:
        raise SystemExit(f"Error: {before}{str(error).rstrip('.')}. {after}".strip()) from None
