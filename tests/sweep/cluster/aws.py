"""Enough of AWS for cluster.yaml: moto's EC2 and IAM, whose instances are simulated machines."""

import json
import shlex
import subprocess

from tests.sweep.cluster.lab import Site, preinstall_libraries, write_program
from tests.sweep.cluster.machines import HOME, SYSTEM_PATH, wait_for

NODES = {"head": "192.0.2.10", "worker1": "192.0.2.11"}
CLOUD = "192.0.2.3"
HEADS_IMAGE = "ami-0123456789abcdef0"
ACCOUNT = {
    "AWS_ENDPOINT_URL": f"http://{CLOUD}:5000",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
}
#: Each new instance is the next machine, under its private and its public address.
MOTO = f"""
from moto.ec2.models.instances import Instance
from moto.server import main

addresses = {{}}
def address(instance):
    if instance.id not in addresses:
        addresses[instance.id] = {list(NODES.values())}[len(addresses)]
    return addresses[instance.id]

Instance.private_ip = Instance.private_ip_address = property(address)
Instance.public_ip = Instance.public_ip_address = property(address)
main(["--host", "{CLOUD}", "--port", "5000"])
"""
#: The programs that need the internet or a real instance.
STAND_INS = {
    "bin/curl": "",
    "bin/cloud-init": f"echo {HEADS_IMAGE}",
    "clsweep/uv/uv": '[ $1 = venv ] || ~/clsweep/venv/bin/pip install --quiet "${@: -3}"',
}


class Aws(Site):
    def __init__(self, folder):
        super().__init__(folder, "cluster.yaml", {"cloud": CLOUD, **NODES})

    def install(self):
        self.check_out("idle_timeout_minutes: 5", "idle_timeout_minutes: 0.3")
        for node in (self.head, *self.workers):
            preinstall_libraries(node, PATH=f"{HOME}/bin:{SYSTEM_PATH}", **ACCOUNT)
            for name, line in STAND_INS.items():
                write_program(node.home / name, f"#!/bin/bash\n{line}\n")
        self.moto = self.machines["cloud"].start(
            shlex.join(["python", "-c", MOTO]),
            MOTO_IAM_LOAD_MANAGED_POLICIES="true",
            MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION="true",
        )
        wait_for(lambda: self.moto.still_running() and "Running on" in self.moto.stderr, "moto")

    def start(self, command):
        return self.laptop.start(f"cd project && exec {command}", **ACCOUNT)

    def ray_up(self):
        """EC2 would put the public half of the key that Ray makes on each instance."""
        up = self.start("ray up --yes cluster.yaml")

        def key():
            up.still_running()
            return next((k for k in self.laptop.home.glob(".ssh/*.pem") if k.stat().st_size), None)

        public = subprocess.check_output(["ssh-keygen", "-y", "-f", wait_for(key, "Ray's key")])
        for node in (self.head, *self.workers):
            (node.home / ".ssh/authorized_keys").write_bytes(public)
        up.wait()

    @property
    def calls(self):
        return self.moto.stderr.count("POST /")

    def ec2(self, action):
        call = f"boto3.client('ec2', {self.config['provider']['region']!r}).{action}()"
        code = f"import boto3, json; print(json.dumps({call}, default=str))"
        return json.loads(self.run(shlex.join(["python", "-c", code])).stdout)

    def instances(self):
        found = self.ec2("describe_instances")["Reservations"]
        return [instance for reservation in found for instance in reservation["Instances"]]
