"""The rights of an AWS cluster's head: to run its own workers, and to save its own results."""

import json
import time
from contextlib import suppress
from typing import Any

from sweep.cluster.bucket import Bucket
from sweep.cluster.config import ClusterConfig

POLICY = "head"
#: EC2 refuses a new profile until IAM has passed it on.
PROPAGATION_SECONDS = 15
#: What EC2 checks besides the instance, when it starts one.
PARTS_OF_AN_INSTANCE = (
    "capacity-reservation",
    "image",
    "key-pair",
    "launch-template",
    "network-interface",
    "placement-group",
    "security-group",
    "snapshot",
    "spot-instances-request",
    "subnet",
    "volume",
)


def role_name(config: ClusterConfig) -> str:
    """Also that of its instance profile."""
    return f"clsweep-{config.content['provider']['region']}-{config.name}"


def create_role(config: ClusterConfig, bucket: Bucket) -> None:
    """Only what is missing or outdated is written, so later users need only the right to read."""
    iam, name = bucket.session.client("iam"), role_name(config)
    role, profile = {"RoleName": name}, {"InstanceProfileName": name}
    if not _get(iam, "get_role", role):
        trust = {"Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}
        iam.create_role(**role, AssumeRolePolicyDocument=json.dumps(_allowing([trust])))
    policy, wanted = role | {"PolicyName": POLICY}, _policy(config, bucket)
    if _get(iam, "get_role_policy", policy).get("PolicyDocument") != wanted:
        iam.put_role_policy(**policy, PolicyDocument=json.dumps(wanted))
    found = _get(iam, "get_instance_profile", profile) or iam.create_instance_profile(**profile)
    if not found["InstanceProfile"]["Roles"]:
        iam.add_role_to_instance_profile(**profile, **role)
        time.sleep(PROPAGATION_SECONDS)


def _policy(config: ClusterConfig, bucket: Bucket) -> dict[str, Any]:
    provider = config.content["provider"]
    region = provider["region"]
    arn = f"arn:{bucket.session.get_partition_for_region(region)}"
    ec2 = f"{arn}:ec2:{region}:*"
    instances = f"{ec2}:instance/*"
    worker = {"ray-cluster-name": config.name, "ray-node-type": "worker"}
    ending = ["ec2:TerminateInstances"]
    if provider.get("cache_stopped_nodes", True):
        ending += ["ec2:StopInstances", "ec2:StartInstances"]
    # `ray exec --stop` looks up the last two before it ends the workers.
    looking = ["ec2:DescribeInstances", "ec2:DescribeSubnets", "ec2:DescribeSecurityGroups"]
    return _allowing(
        [
            _right(looking, "*", {"aws:RequestedRegion": region}),
            _right("ec2:RunInstances", instances, _tags("aws:RequestTag", worker)),
            _right("ec2:RunInstances", [f"{ec2}:{part}/*" for part in PARTS_OF_AN_INSTANCE]),
            _right("ec2:CreateTags", f"{ec2}:*/*", {"ec2:CreateAction": "RunInstances"}),
            _right(["ec2:CreateTags", *ending], instances, _tags("aws:ResourceTag", worker)),
            _right(  # an account's first spot instance makes this role
                "iam:CreateServiceLinkedRole",
                f"{arn}:iam::{bucket.account}:role/aws-service-role/spot.amazonaws.com/*",
                {"iam:AWSServiceName": "spot.amazonaws.com"},
            ),
            _right("s3:ListBucket", f"{arn}:s3:::{bucket.name}", {"s3:prefix": f"{config.name}/"}),
            _right(["s3:GetObject", "s3:PutObject"], f"{arn}:s3:::{bucket.name}/{config.name}/*"),
        ]
    )


def _right(
    actions: str | list[str], resources: str | list[str], only_if: dict[str, str] | None = None
) -> dict[str, Any]:
    condition = {"Condition": {"StringEquals": only_if}} if only_if else {}
    return {"Action": actions, "Resource": resources, **condition}


def _tags(kind: str, tags: dict[str, str]) -> dict[str, str]:
    return {f"{kind}/{key}": value for key, value in tags.items()}


def _allowing(rights: list[dict[str, Any]]) -> dict[str, Any]:
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **each} for each in rights]}


def _get(iam: Any, call: str, arguments: dict[str, str]) -> dict[str, Any]:
    with suppress(iam.exceptions.NoSuchEntityException):
        return dict(getattr(iam, call)(**arguments))
    return {}
