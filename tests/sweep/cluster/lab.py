"""A laptop with a checkout, and nodes with the libraries but not the project."""

import json
import shlex
import shutil
import sysconfig
import venv
from pathlib import Path

import yaml

from tests.sweep.cluster.machines import HOME, QUIET, Network, make_key

ROOT = Path(__file__).parents[3]
SCRIPTS = {"pip": "pip._internal.cli.main", "ray": "ray.scripts.scripts"}


class Site(Network):
    """The machines around one cluster file."""

    def __init__(self, folder, file, addresses):
        super().__init__(folder, {"laptop": "192.0.2.2", **addresses})
        self.file = file
        self.config = yaml.safe_load((ROOT / file).read_text())
        self.checkout = folder / f"laptop{HOME}/project"
        self.runs = self.checkout / "runs"

    @property
    def laptop(self):
        return self.machines["laptop"]

    @property
    def head(self):
        return self.machines["head"]

    @property
    def workers(self):
        return [machine for name, machine in self.machines.items() if name.startswith("worker")]

    def check_out(self, old, new):
        """Copy the project to the laptop, and make one edit to the cluster file."""
        copy_project(self.checkout)
        text = (ROOT / self.file).read_text()
        assert text.count(old) == 1
        (self.checkout / self.file).write_text(text.replace(old, new))

    def start(self, command):
        return self.laptop.start(f"cd project && exec {command}")

    def run(self, command, status=0):
        return self.start(command).wait(status)

    def stored(self, name):
        """A sweep's folder on the head."""
        return self.head.home / "clsweep/runs" / name


class Lab(Site):
    """The three machines that cluster-lab.yaml lists. A worker has one core, and the head none."""

    def __init__(self, folder):
        nodes = {"head": "192.0.2.10", "worker1": "192.0.2.11", "worker2": "192.0.2.12"}
        super().__init__(folder, "cluster-lab.yaml", nodes)

    def install(self):
        self.check_out("{CPU: 4, GPU: 1}", "{CPU: 1}")
        key = self.laptop.path(self.config["auth"]["ssh_private_key"].replace("~", HOME))
        make_key(key)
        for node in (self.head, *self.workers):
            shutil.copy(f"{key}.pub", node.home / ".ssh/authorized_keys")
            resources = json.dumps({"CPU": int(node is not self.head), "GPU": 0})
            preinstall_libraries(node, RAY_OVERRIDE_RESOURCES=resources)


def copy_project(checkout):
    for name in ("clmodels", "search_spaces", "sweep"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("README.md", "constraints.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, checkout)


def preinstall_libraries(node, **variables):
    """With no index in reach, the YAML's `pip install` must find the dependencies installed."""
    folder = node.home / "clsweep/venv"
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "shared.pth").write_text(sysconfig.get_path("purelib") + "\n")
    for name, module in SCRIPTS.items():
        write_program(
            folder / "bin" / name,
            f"#!{HOME}/clsweep/venv/bin/python\nfrom {module} import main\nexit(main())",
        )
    variables |= QUIET | {
        "LD_LIBRARY_PATH": "/usr/local/cuda/lib",  # as on AWS's image, and in many labs
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # sic: pip reads it as the value of build isolation
    }
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    (node.home / ".bashrc").write_text("".join(lines))


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
