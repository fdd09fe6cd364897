"""A team's server: MLflow's real one with basic authentication, and a real browser."""

import re
import shutil
import socket

import pytest
from mlflow.server.auth.client import AuthServiceClient
from playwright.sync_api import expect

from sweep import ui
from sweep.errors import SweepError
from sweep.report import write_report
from sweep.store.folder import Store
from sweep.tracking import check, sync
from tests.commands import run
from tests.sweep.tracking import charts
from tests.sweep.tracking.checks import (
    all_runs,
    annotate,
    assert_annotated,
    assert_logged,
    client_of,
    confirmation_of,
    runs_of,
    small,
)
from tests.sweep.tracking.team import PASSWORD, databricks, server_with_logins

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def team(tmp_path_factory, empty_database):
    folder = tmp_path_factory.mktemp("team")
    shutil.copy(empty_database, folder)
    with server_with_logins(folder) as server:
        yield server


@pytest.fixture
def log_in(team, monkeypatch):
    def log_in(user, password=PASSWORD):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", team.url)
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", user)
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)

    return log_in


def methods_in(store, experiment):
    """The method of each run."""
    return sorted(run.data.tags["method"] for run in runs_of(store, experiment).values())


def test_it_gets_the_sweep_once_it_is_up_and_a_colleague_sees_it_in_the_browser(
    team, log_in, chromium, tmp_path, monkeypatch
):
    results = small(tmp_path / "visited", labels=("vanilla", "ewc")).sweep(3, confirm=2)
    store = results.store
    write_report(results)
    with socket.socket() as closed:  # bound and not listening, so it refuses
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(SweepError, match="Check that it is up"):
            sync(store)

    log_in("first")
    said = run("ui", f"out={tmp_path}", "cluster=local").stdout
    address = re.search(rf"MLflow: ({team.url}/#/experiments/\S+)", said)[1]
    sync(store)
    assert_logged(store)
    parent = runs_of(store)["ewc"]
    found = client_of(store).list_artifacts(parent.info.run_id)
    assert {item.path for item in found} == {"curve.png", "report"}
    (page,) = team.folder.glob(f"artifacts/**/{parent.info.run_id}/**/report/index.html")
    assert page.read_bytes() == (store.folder / "report/index.html").read_bytes()
    assert not (tmp_path / "mlflow.db").exists()

    login = {"username": "second", "password": PASSWORD}
    with chromium.new_context(
        http_credentials=login, viewport={"width": 1400, "height": 900}
    ) as context:
        context.set_default_timeout(60_000)
        tab = context.new_page()
        tab.add_init_script(charts.NO_ASSISTANT)
        tab.goto(address)
        charts.assert_opens_on_the_picture(tab, store)
        charts.assert_has_the_scatter(tab, store)
        tab.reload()  # this server lacks our script, so it shows MLflow's own charts
        charts.assert_opens_on_the_picture(tab, store)
        tab.get_by_test_id("saved-views-trigger").click()
        tab.get_by_role("menu").get_by_text("Sweep", exact=True).click()
        tab.locator("label:has(input[value=CHART])").click()
        tab.get_by_role("button", name="Override saved view").click()
        tab.reload()
        charts.assert_opens_on_the_picture(tab, store)
        charts.assert_has_the_scatter(tab, store)
        tab.locator("label:has(input[value=TABLE])").click()
        expect(tab.get_by_text(str(parent.data.metrics["forgetting"])[:6]).first).to_be_visible()
        tab.get_by_role("link", name="ewc", exact=True).click()
        tab.get_by_role("tab", name="Artifacts").click()
        tab.get_by_text("report", exact=True).click()
        tab.get_by_text("index.html", exact=True).click()
        expect(tab.frame_locator("iframe").first.locator("#trial pre")).to_contain_text(
            "sweep.train"
        )


@pytest.mark.parametrize("permission", ["READ", "EDIT", "MANAGE"])
def test_a_second_user_shares_an_experiment_only_if_they_may_manage_it(
    team, log_in, tmp_path, permission
):
    log_in("first")
    first = small(tmp_path / "first" / permission).sweep(1, confirm=0).store
    sync(first)
    shared = client_of(first).get_experiment_by_name(permission).experiment_id
    AuthServiceClient(team.url).grant_user_permission("second", "experiment", shared, permission)

    log_in("second")
    second = small(tmp_path / "second" / permission, labels=("l2",))
    for seeds in (1, 2):  # more seeds replace a run, and EDIT does not allow that
        sync(second.sweep(1, confirm=seeds).store)
    if permission == "MANAGE":
        assert methods_in(first, permission) == ["ewc"] * 2 + ["l2"] * 3
    else:
        assert methods_in(first, permission) == ["ewc"] * 2
        assert methods_in(first, f"{permission} (second)") == ["l2"] * 3


def test_a_renamed_sweep_takes_its_experiment_along_and_a_new_run_the_notes(log_in, tmp_path):
    log_in("second")
    factory = small(tmp_path / "before")
    sync(store := factory.sweep(1, confirm=1).store)
    annotate(store, confirmation_of(store), "best")
    sync(factory.sweep(1, confirm=2).store)
    assert "2 seeds" in assert_annotated(store, "best").data.tags["mlflow.note.content"]
    client_of(store).delete_run(all_runs(store)[0].info.run_id)  # the one that the user started
    store = Store(store.folder.rename(tmp_path / "after"))
    sync(store)
    assert_logged(store)
    assert client_of(store).get_experiment_by_name("before") is None


def test_the_check_names_a_wrong_password(log_in, tmp_path):
    log_in("first", "a wrong password")
    with pytest.raises(SweepError, match="Set MLFLOW_TRACKING_USERNAME"):
        check(tmp_path)


def test_on_databricks_the_experiment_is_in_the_users_home(team, tmp_path, monkeypatch, capsys):
    store = small(tmp_path / "s").sweep(1, confirm=0).store
    with databricks(team, "user@example.org") as host:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
        monkeypatch.setenv("DATABRICKS_HOST", host)
        monkeypatch.setenv("DATABRICKS_TOKEN", "a-token-for-tests")
        ui.main([f"out={tmp_path}", "cluster=local"])
        assert methods_in(store, "/Users/user@example.org/s") == ["ewc"] * 2
    assert re.search(rf"MLflow: {host}/ml/experiments/\d+\n", capsys.readouterr().out)
