"""A head without a network: `ssh` runs its command in another home folder, beside a mock of Ray.

The product's agent and rsync are the real ones.
"""

import json
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import yaml

from sweep.store.folder import Store
from sweep.store.records import TrialRecord
from tests.sweep.cluster.lab import ROOT
from tests.sweep.cluster.study import records

#: Neither a shell nor rsync's filters may trip over it.
NAME = "it's [a] $weep"
SSH = """\
#!/bin/sh
while [ "${1#-}" != "$1" ]; do
  [ "$1" = -O ] && exit
  shift 2
done
host=${1#*@}
shift
echo "$host" >> "$HEADS/calls"
cd "$HEADS/$host" 2> /dev/null || { echo "No route to host" >&2; exit 255; }
HOME=$PWD exec sh -c "$*"
"""


def config(file, **changes):
    content = yaml.safe_load((ROOT / file).read_text()) | changes
    content["metadata"]["sweep_python"] = shlex.quote(sys.executable)
    return content


def fill(folder, job, numbers, **header):
    store = Store(folder)
    store.create(job.header.model_copy(update=header))
    for record in (*job.sequences, *job.studies, job.launch):
        store.write(record)
    for number in numbers:
        about = {"phase": "search", "origin": "random", "sequence": "noise", "setting": {}}
        store.write(TrialRecord(study=job.studies[0].id, number=number, **about))


def trials(folder):
    return sorted(record.number for record in records(folder, TrialRecord))


class NearbyHead:
    def __init__(self, home, content):
        self.home, self.runs = home, home / "clsweep/runs"
        #: Ray's record of each job, by id.
        self.jobs = {}
        self.has_ray = True
        self._server = HTTPServer(("127.0.0.1", 0), self._handler())
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        start = [f"ray start --head --dashboard-port={self._server.server_port}"]
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text(
            json.dumps(content | {"head_start_ray_commands": start})
        )

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def set_job(self, job, status, exit_code=None, message=None):
        self.jobs[job.id] = {
            "submission_id": job.id,
            "start_time": len(self.jobs),
            "metadata": job.labels,
            "status": status,
            "driver_exit_code": exit_code,
            "message": message,
        }

    def _answer(self, path):
        if path.startswith("/api/v0/nodes"):
            node = {"state": "ALIVE", "resources_total": {"CPU": 2}}
            return {"data": {"result": {"result": [node]}}}
        if path == "/api/jobs/":
            return list(self.jobs.values())
        return self.jobs.get(path.removeprefix("/api/jobs/"))

    def _handler(self):
        head = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                answer = head._answer(self.path) if head.has_ray else None
                self.send_response(404 if answer is None else 200)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        return Handler
