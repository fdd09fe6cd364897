"""Simulated machines: each has its own root folder, processes and network, with no route out.

They share only the system's programs and this Python, read-only. Every namespace is held by a
process that ends when its stdin closes, so nothing outlives the test, however that ends.
"""

import json
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

from tests import commands

USER = "ubuntu"
HOME = f"/home/{USER}"
NEEDED = ("ip", "nsenter", "unshare", "pivot_root", "ssh", "sshd", "rsync", "flock", "uptime")
SHARED = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", sys.base_prefix, sys.prefix)
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "OMP_NUM_THREADS": "1",
    "RAY_worker_niceness": "0",  # on a busy machine, Ray's workers would hardly get a turn
}
SSHD_CONFIG = """\
HostKey /host_key
PidFile /run/sshd.pid
PermitRootLogin prohibit-password
PasswordAuthentication no
StrictModes no
UsePAM no
"""
FETCH = """
import sys, urllib.request as web
address, body = sys.argv[1], sys.argv[2].encode() or None
print(web.urlopen(web.Request(address, body, {"Content-Type": "application/json"})).read().decode())
"""
#: Far longer than any step takes, even on a busy machine.
wait_for = partial(commands.wait_for, seconds=600)


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)


class Namespaces:
    def __init__(self, kinds, command):
        self._holder = subprocess.Popen(
            ["unshare", *kinds, "--pid", "--fork", "--kill-child", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": SYSTEM_PATH},
            text=True,
        )
        assert self._holder.stdout.readline() == "up\n", "The namespaces could not be set up"
        holder = self._holder.pid
        self.pid = Path(f"/proc/{holder}/task/{holder}/children").read_text().strip()

    def ip(self, command):
        enter = ["nsenter", "--target", self.pid, "--net"]
        subprocess.run([*enter, "ip", *command.split()], check=True, env={"PATH": SYSTEM_PATH})

    def power_off(self):
        if self._holder.returncode is None:
            self._holder.communicate(timeout=60)


class Machine(Namespaces):
    def __init__(self, disk, address, hosts):
        self.disk, self.address = disk, address
        self.home = self.path(HOME)
        (self.home / ".ssh").mkdir(parents=True)
        # Without this file, Ray asks the clouds' metadata addresses where it is.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}\n")
        (disk / "sshd_config").write_text(SSHD_CONFIG)
        make_key(disk / "host_key")
        (disk / "own-etc").mkdir()
        (disk / "own-etc/passwd").write_text(
            f"{USER}:*:0:0::{HOME}:/bin/bash\nsshd:*:100:100::/run/sshd:/bin/false\n"
        )
        (disk / "own-etc/hosts").write_text(hosts)
        (disk / "own-etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        boot = ["bash", Path(__file__).with_name("boot.sh"), disk, disk.name, *SHARED]
        super().__init__(["--net", "--mount", "--uts", "--ipc"], boot)
        self._commands = 0

    def path(self, inside):
        """Where one of its files lies, seen from the test."""
        return self.disk / inside.lstrip("/")

    def start(self, script, **variables):
        self._commands += 1
        return Command(self, script, f"/var/log/command-{self._commands}", variables)

    def run(self, script, status=0, **variables):
        return self.start(script, **variables).wait(status)

    def has_process(self, pattern):
        listing = self.run("exec ps -e -ww -o stat= -o args=").stdout.splitlines()
        return any(pattern in line for line in listing if not line.startswith("Z"))

    def fetch(self, address, body=None, status=0):
        arguments = [address, json.dumps(body) if body else ""]
        return self.run(shlex.join(["python", "-c", FETCH, *arguments]), status)


class Command:
    """A line of shell on a machine, run in the user's home folder."""

    def __init__(self, machine, script, log, variables):
        self._machine, self._script, self._log = machine, script, log
        environment = {
            "HOME": HOME,
            "USER": USER,
            "LANG": "C.UTF-8",
            "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
        }
        enter = [shutil.which("nsenter"), "--target", machine.pid, "--all"]
        line = f"cd; echo $$ > {log}.pid; exec > {log}.out 2> {log}.err; {script}"
        self._process = subprocess.Popen(
            [*enter, "bash", "-c", line],
            stdin=subprocess.DEVNULL,
            env=environment | QUIET | variables,
            start_new_session=True,
            # A test that a shell has put in the background inherits a deaf ear for Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    @property
    def stdout(self):
        return self._read("out")

    @property
    def stderr(self):
        return self._read("err")

    @property
    def output(self):
        return self.stdout + self.stderr

    def still_running(self):
        assert self._process.poll() is None, f"`{self._script}` has ended:\n{self.output}"
        return True

    def signal(self, name):
        self._machine.run(f"kill -{name} {self._read('pid')}")

    def wait(self, status=0):
        wait_for(lambda: self._process.poll() is not None, f"`{self._script}`")
        assert self._process.returncode == status, f"`{self._script}`:\n{self.output}"
        return self

    def _read(self, kind):
        path = self._machine.path(f"{self._log}.{kind}")
        return path.read_text(errors="replace") if path.exists() else ""


class Network:
    """Machines on one switch, by name."""

    def __init__(self, folder, addresses):
        self._folder, self._addresses = folder, addresses
        self.machines = {}

    def __enter__(self):
        lacking = [name for name in NEEDED if not shutil.which(name, path=SYSTEM_PATH)]
        assert not lacking, f"Install {lacking}: openssh-server, rsync, iproute2 and procps"
        self._switch = Namespaces(["--net"], ["bash", "-c", "echo up; read -r"])
        try:
            self._switch.ip("link add switch up type bridge")
            for name, address in self._addresses.items():
                self._plug_in(name, address)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for each in (*self.machines.values(), self._switch):
            each.power_off()

    def unplug(self, name):
        self._switch.ip(f"link set {name} down")

    def replug(self, name):
        self._switch.ip(f"link set {name} up")

    def _plug_in(self, name, address):
        lines = [f"{known} {host}\n" for host, known in self._addresses.items()]
        machine = Machine(self._folder / name, address, "".join(["127.0.0.1 localhost\n", *lines]))
        self.machines[name] = machine
        self._switch.ip(f"link add {name} type veth peer name eth0 netns {machine.pid}")
        self._switch.ip(f"link set {name} master switch up")
        machine.ip(f"address add {address}/24 dev eth0")
        machine.ip("link set eth0 up")
