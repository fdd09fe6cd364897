"""A team's MLflow: the real server with its logins, and a stand-in for Databricks before it."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import requests

from sweep.tracking.server import free_port
from tests.commands import Command

PASSWORD = "a password for tests"
USERS = ("first", "second")
AUTH_SETTINGS = """\
[mlflow]
default_permission = READ
database_uri = sqlite:///users.db
admin_username = admin
auth_cache_ttl_seconds = 600
"""


@contextmanager
def server_with_logins(folder):
    """`folder` holds an empty mlflow.db."""
    (folder / "auth.ini").write_text(AUTH_SETTINGS)
    port = free_port(None)
    url = f"http://127.0.0.1:{port}"
    options = f"--app-name basic-auth --port {port} --workers 1 --artifacts-destination artifacts"
    env = {
        "MLFLOW_BACKEND_STORE_URI": "sqlite:///mlflow.db",
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }

    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/health").ok

    with Command("mlflow", "server", *options.split(), cwd=folder, env=env) as server:
        server.until(is_up, "it was up")
        for user in USERS:
            login = {"username": user, "password": PASSWORD}
            create = f"{url}/api/2.0/mlflow/users/create"
            requests.post(create, json=login, auth=("admin", PASSWORD)).raise_for_status()
        yield SimpleNamespace(url=url, folder=folder)


@contextmanager
def databricks(team, user):
    """It says who the user is, and takes only experiments in that user's home folder."""

    class Workspace(BaseHTTPRequestHandler):
        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            if self.path.endswith("/scim/v2/Me"):
                return 200, {"userName": user}
            if not self.path.startswith("/api/2.0/mlflow/"):
                return 404, {"error_code": "ENDPOINT_NOT_FOUND", "message": self.path}
            if self.path.endswith("/experiments/create"):
                if body["name"].rpartition("/")[0] != f"/Users/{user}":
                    message = "An experiment name must be an absolute path"
                    return 400, {"error_code": "INVALID_PARAMETER_VALUE", "message": message}
                body["artifact_location"] = (team.folder / "dbfs").as_uri()
            reply = requests.request(
                self.command, team.url + self.path, json=body or None, auth=(USERS[0], PASSWORD)
            )
            return reply.status_code, reply.json()

        def do_GET(self):
            status, content = self.answer()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Workspace) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
