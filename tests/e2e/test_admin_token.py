"""The admin token."""

import os
import stat
import subprocess

from tests.e2e.scaled import make_repository, refused, served, write
from tests.harness import Server, free_port, run_hearth, wait_until
from tests.harness.client import Client
from tests.harness.server import HEARTH

CHANGES = ["PUT snapshots/s", "DELETE snapshots/s", "POST rollback", "PUT variables/bias"]
CHANGES += [f"POST snapshots/a/{verb}" for verb in ["load", "unload", "save"]]
READS = ["GET snapshots", "GET history", "GET snapshots/a/file", "GET variables", "GET variables/bias"]
ROUTES = [route.replace(" ", " /admin/models/m/") for route in CHANGES + READS]
ROUTES += ["GET /admin/models", "POST /v2/repository/models/m/load", "POST /v2/repository/models/m/unload"]


def test_every_route_needs_it_and_no_log_shows_it(tmp_path):
    with Server(make_repository(tmp_path, a=2), "--log-level", "debug", "--access-log") as server:
        token = server.token
        for route in ROUTES:
            for value in [None, "Bearer", f"Bearer {token[:-1]}", f"Bearer {token}x", f"Basic {token}", token]:
                refused(server.request(*route.split(), headers={"Authorization": value} if value else {}), 401)
        assert served(server) == ("base", 1)
        server.get("/admin/models", {"Authorization": f"bearer {token}"}).ok()
        assert token[:-1] not in server.log


def test_it_is_made_once_and_kept_private(tmp_path):
    with Server(make_repository(tmp_path, a=2), token=None) as server:
        file = server.state / "admin-token"
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        server.token = file.read_text().strip()
        assert len(server.token) >= 32
        server.restart()
        server.load("m", "a").ok()
        assert str(file) in server.log and server.token not in server.log
        write(file, "\ufeffedited-by-hand \r\n")
        server.token = "edited-by-hand"
        server.restart()
        run_hearth("snapshot", "rollback", "m", "--url", server.url, "--state", server.state).check_returncode()
        server.load("m", "a").ok()


def test_with_nowhere_to_keep_one_the_routes_stay_closed(tmp_path):
    with Server(make_repository(tmp_path), token=None, state=write(tmp_path / "file", "") / "state") as server:
        refused(server.get("/admin/models", {"Authorization": "Bearer "}), 401, "--state", "HEARTH_ADMIN_TOKEN")
        assert served(server) == ("base", 1)


def test_each_repository_has_a_state_folder_of_its_own_by_default(tmp_path):
    repository, port = make_repository(tmp_path, a=2), free_port()
    environment = {**os.environ, "XDG_STATE_HOME": str(tmp_path / "xdg"), "HEARTH_ADMIN_TOKEN": ""}
    load = ["snapshot", "load", "m", "a", "--url", f"http://127.0.0.1:{port}", "--repository"]
    with subprocess.Popen([HEARTH, "serve", "models", "--port", str(port)], cwd=tmp_path, env=environment) as process:
        try:
            wait_until(lambda: Client(port).answers("/v2/health/ready"))
            run_hearth(*load, repository, env=environment).check_returncode()
            assert run_hearth(*load, make_repository(tmp_path / "other"), env=environment).returncode == 1
        finally:
            process.terminate()
    assert len(list(tmp_path.glob("xdg/hearth/models-*/models/m/1/state.json"))) == 1
