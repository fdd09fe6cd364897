"""A laptop with a checkout, and the three machines that cluster-lab.yaml lists."""

import json
import shlex
import shutil
import sysconfig
import venv
from pathlib import Path

import yaml

from tests.cluster.machines import HOME, QUIET, Network, make_key

ROOT = Path(__file__).parents[2]
CONFIG = yaml.safe_load((ROOT / "cluster-lab.yaml").read_text())
SCRIPTS = {"pip": "pip._internal.cli.main", "ray": "ray.scripts.scripts"}


class Lab(Network):
    def __init__(self, folder):
        provider = CONFIG["provider"]
        workers = {f"worker{n}": ip for n, ip in enumerate(provider["worker_ips"], start=1)}
        super().__init__(folder, {"laptop": "192.0.2.2", "head": provider["head_ip"], **workers})

    def __enter__(self):
        super().__enter__()
        self.laptop, self.head, *self.workers = self.machines.values()
        self.checkout = self.laptop.home / "project"
        return self

    def install(self):
        key = self.laptop.path(CONFIG["auth"]["ssh_private_key"].replace("~", HOME))
        make_key(key)
        for node in (self.head, *self.workers):
            shutil.copy(f"{key}.pub", node.home / ".ssh/authorized_keys")
            _preinstall_libraries(node, cores=int(node is not self.head))
        self.checkout.mkdir()
        for name in CONFIG["file_mounts"].values():
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            copy(ROOT / name, self.checkout / name)
        text = (ROOT / "cluster-lab.yaml").read_text()
        assert "{CPU: 4, GPU: 1}" in text
        (self.checkout / "cluster-lab.yaml").write_text(text.replace("CPU: 4, GPU: 1", "CPU: 1"))

    def start(self, command, **variables):
        return self.laptop.start(f"cd project && exec {command}", **variables)

    def run(self, command, status=0, seconds=300, **variables):
        return self.start(command, **variables).wait(status, seconds)


def _preinstall_libraries(node, cores):
    """With no index in reach, the YAML's `pip install` must find the dependencies installed."""
    folder = node.home / "clsweep/venv"
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "shared.pth").write_text(sysconfig.get_path("purelib") + "\n")
    for name, module in SCRIPTS.items():
        script = folder / "bin" / name
        script.write_text(
            f"#!{HOME}/clsweep/venv/bin/python\nfrom {module} import main\nraise SystemExit(main())"
        )
        script.chmod(0o755)
    variables = QUIET | {
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # sic: pip reads it as the value of build isolation
        "RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": cores, "GPU": 0}),
    }
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    (node.home / ".bashrc").write_text("".join(lines))
