"""moto as a mock of AWS that holds a cluster's head to its role.

moto matches a policy's actions and resources, but knows neither EC2's resources nor conditions.
So those of each request are worked out here, as far as the head's calls have any.

As a program, `cloud.py HOST ADDRESS...` serves on port 5000, and gives new instances the addresses.
"""

import json
import re
import sys

from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT
from moto.core.exceptions import AccessDeniedError
from moto.core.responses import BaseResponse
from moto.ec2.models import ec2_backends
from moto.ec2.models.instances import Instance
from moto.iam.access_control import IAMPolicyStatement, PermissionResult
from moto.s3.exceptions import S3AccessDeniedError
from moto.server import main

REGION = "us-west-2"
EC2 = f"arn:aws:ec2:{REGION}:{ACCOUNT}"


def authorize(response, _, resource="*"):
    """The key `head` stands for the running head's instance profile. Other keys may do anything."""
    signed = re.search(r"=head/\d+/([^/]+)/([^/]+)/", response.headers.get("Authorization", ""))
    if not signed:
        return
    action = f"{signed[2]}:{response._get_iam_action()}"
    for asked, target, facts in needs(action, resource, response.querystring):
        facts = facts | {"aws:RequestedRegion": signed[1]}
        if not any(permits(statement, asked, target, facts) for statement in heads_rights()):
            print(f"DENIED {asked} on {target}", file=sys.stderr, flush=True)
            raise S3AccessDeniedError() if signed[2] == "s3" else AccessDeniedError("head", asked)


def needs(action, resource, query):
    """Each action, resource and facts for conditions that AWS would check for a request."""
    fields = {key: values[0] for key, values in query.items()}
    if action == "ec2:RunInstances":
        tags = {
            f"aws:RequestTag/{value}": fields[key.removesuffix("Key") + "Value"]
            for key, value in fields.items()
            if re.fullmatch(r"TagSpecification.*Key", key)
        }
        yield action, f"{EC2}:instance/new", tags
        yield "ec2:CreateTags", f"{EC2}:instance/new", {"ec2:CreateAction": "RunInstances"}
        if any(key.startswith("IamInstanceProfile") for key in fields):
            yield "iam:PassRole", "*", {}
    elif ids := [fields[key] for key in fields if re.fullmatch(r"(Instance|Resource)Id\.\d+", key)]:
        for each in ids:
            tags = ec2_backends[ACCOUNT][REGION].tags[each].items()
            yield action, f"{EC2}:instance/{each}", {f"aws:ResourceTag/{k}": v for k, v in tags}
    else:
        yield action, resource, {"s3:prefix": fields.get("prefix")}


def heads_rights():
    for association in list(
        ec2_backends[ACCOUNT][REGION].iam_instance_profile_associations.values()
    ):
        for role in association.iam_instance_profile.roles:
            assert not role.managed_policies
            for policy in role.policies.values():
                yield from json.loads(policy)["Statement"]


def permits(statement, action, resource, facts):
    wanted = statement.get("Condition", {"StringEquals": {}})["StringEquals"]
    result = IAMPolicyStatement(statement | {"Condition": {}}).is_action_permitted(action, resource)
    return result == PermissionResult.PERMITTED and wanted.items() <= facts.items()


def hold_the_head_to_its_role(patch=setattr):
    patch(BaseResponse, "_authenticate_and_authorize_action", authorize)


if __name__ == "__main__":
    host, *free = sys.argv[1:]
    given = {}

    def address(instance):
        """Both its private and its public one."""
        if instance.id not in given:
            given[instance.id] = free.pop(0)
        return given[instance.id]

    Instance.private_ip = Instance.private_ip_address = property(address)
    Instance.public_ip = Instance.public_ip_address = property(address)
    hold_the_head_to_its_role()
    main(["--host", host, "--port", "5000"])
