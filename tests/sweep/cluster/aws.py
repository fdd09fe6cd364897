"""Enough of AWS for cluster.yaml: moto's EC2, IAM and S3, with simulated machines as instances."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.sweep.cluster.lab import Site, preinstall_libraries, write_program
from tests.sweep.cluster.machines import HOME, SYSTEM_PATH, wait_for

#: Each new instance is the next machine.
NODES = {"head": "192.0.2.10", "worker1": "192.0.2.11", "next-head": "192.0.2.12"}
CLOUD = "192.0.2.3"
HEADS_IMAGE = "ami-0123456789abcdef0"
ACCOUNT = {
    "AWS_ENDPOINT_URL": f"http://{CLOUD}:5000",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
}
#: The programs that need the internet or a real instance.
STAND_INS = {
    "bin/curl": "",
    "bin/cloud-init": f"echo {HEADS_IMAGE}",
    "clsweep/uv/uv": '[ $1 = venv ] || ~/clsweep/venv/bin/pip install --quiet "${@: -3}"',
}


class Aws(Site):
    def __init__(self, folder):
        super().__init__(folder, "cluster.yaml", {"cloud": CLOUD, **NODES})

    @property
    def nodes(self):
        return [self.machines[name] for name in NODES]

    def install(self):
        self.check_out("idle_timeout_minutes: 5", "idle_timeout_minutes: 0.3")
        role = ACCOUNT | {"AWS_ACCESS_KEY_ID": "head"}  # see cloud.py
        for node in self.nodes:
            preinstall_libraries(node, PATH=f"{HOME}/bin:{SYSTEM_PATH}", **role)
            for name, line in STAND_INS.items():
                write_program(node.home / name, f"#!/bin/bash\n{line}\n")
        shutil.copy(Path(__file__).with_name("cloud.py"), self.machines["cloud"].home)
        self.moto = self.machines["cloud"].start(
            shlex.join(["python", "cloud.py", CLOUD, *NODES.values()]),
            MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION="true",
        )
        wait_for(lambda: self.moto.still_running() and "Running on" in self.moto.stderr, "moto")

    def start(self, command):
        installed = {"PYTHONPATH": f"{HOME}/project"}  # `ray` imports our provider
        return self.laptop.start(f"cd project && exec {command}", **ACCOUNT, **installed)

    def ray_up(self):
        """EC2 would put the public half of the key that Ray makes on each instance."""
        up = self.start("ray up --yes cluster.yaml")

        def key():
            up.still_running()
            return next((k for k in self.laptop.home.glob(".ssh/*.pem") if k.stat().st_size), None)

        public = subprocess.check_output(["ssh-keygen", "-y", "-f", wait_for(key, "Ray's key")])
        for node in self.nodes:
            (node.home / ".ssh/authorized_keys").write_bytes(public)
        return up.wait()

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
