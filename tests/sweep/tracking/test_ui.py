"""`sweep.ui`, with MLflow's real server and a real browser."""

import re
import shutil
import signal
import socket
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from clmodels.errors import InputError
from sweep import ui
from sweep.report import write_report
from sweep.store.folder import Store
from sweep.tracking import sync
from tests.commands import Command, is_alive, wait_for
from tests.sweep.tracking import charts
from tests.sweep.tracking.checks import assert_logged, runs_of, small


def test_bad_input_is_refused_before_anything_is_written(tmp_path):
    where = [f"out={tmp_path}", "cluster=local"]
    with pytest.raises(InputError, match="There is no sweep"):
        ui.main(where)
    small(tmp_path / "first").launch()
    with pytest.raises(InputError, match="Did you mean 'first'"):
        ui.main([*where, "name=frist"])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port={port} can't be used"):
            ui.main([*where, f"port={port}"])
    assert [path.name for path in tmp_path.iterdir()] == ["first"]


def address_of(command):
    return command.until(lambda: re.search(r"MLflow: (\S+)\n", command.stdout), "an address")[1]


@pytest.fixture(scope="module")
def served(tmp_path_factory, empty_database):
    """The UI over a folder that was moved after MLflow had recorded it."""
    first = tmp_path_factory.mktemp("first")
    shutil.copy(empty_database, first)
    results = small(first / "toy-quick", labels=("vanilla", "l2", "ewc")).sweep(5, confirm=2)
    write_report(results)
    sync(results.store)
    out = first.rename(first.with_name("moved here 100%"))
    with Command("sweep.ui", f"out={out}", "cluster=local") as command:
        yield SimpleNamespace(command=command, url=address_of(command), out=out)


@pytest.mark.browser
class TestServed:
    def test_a_visit(self, served, tab, tmp_path):
        """One test, since loading the UI takes long. It leaves screenshots in its folder."""
        store = Store(served.out / "toy-quick")
        tab.add_init_script(charts.NO_ASSISTANT)
        for load in (lambda: tab.goto(served.url), tab.reload):
            load()
            charts.assert_opens_on_the_picture(tab, store)
            charts.assert_has_the_scatter(tab, store)
        tab.screenshot(path=tmp_path / "chart.png")

        tab.locator("label:has(input[value=TABLE])").click()
        for name in ("forgetting", "intransigence"):
            expect(tab.get_by_role("columnheader", name=name).first).to_be_in_viewport()
        forgetting = str(runs_of(store)["ewc"].data.metrics["forgetting"])[:6]
        expect(tab.get_by_text(forgetting).first).to_be_in_viewport()
        test = runs_of(store)["ewc"].data.tags["test"]
        expect(tab.get_by_text(test, exact=True).first).to_be_in_viewport()
        search = tab.get_by_placeholder("metrics.rmse < 1")
        search.fill("tags.method = 'ewc'")
        search.press("Enter")
        expect(tab.get_by_role("link", name="l2", exact=True)).to_have_count(0)
        child = tab.get_by_role("link", name="ewc/3 strength=30", exact=True)
        expect(child).to_be_in_viewport(ratio=1)
        tab.screenshot(path=tmp_path / "runs.png")

        child.click()  # Back keeps the view, and the user's filter too
        expect(tab.get_by_role("tab", name="Artifacts")).to_be_visible()
        tab.go_back()
        expect(search).to_have_value("tags.method = 'ewc'")
        expect(tab.get_by_text(test, exact=True).first).to_be_in_viewport()

        tab.get_by_role("link", name="ewc", exact=True).click()
        tab.get_by_role("tab", name="Artifacts").click()
        tab.get_by_text("curve.png", exact=True).first.click()
        tab.wait_for_function("() => [...document.images].some(i => i.naturalWidth === 2040)")
        tab.screenshot(path=tmp_path / "figure.png")

        tab.get_by_text("report", exact=True).click()
        tab.get_by_text("index.html", exact=True).click()
        report = tab.frame_locator("iframe").first
        expect(report.locator(".headline")).to_contain_text("ranks first")
        expect(report.locator("#trial pre")).to_contain_text("sweep.train")
        tab.screenshot(path=tmp_path / "page.png")

        report.get_by_title("ranking.tex").click()
        table = (store.folder / "report/tables/ranking.tex").read_text()
        assert report.locator("#file pre").text_content() == table
        report.locator("#file").get_by_role("button", name="Copy").click()
        expect(report.get_by_role("button", name="Copied")).to_be_visible()
        tab.screenshot(path=tmp_path / "file.png")

    def test_it_takes_in_a_sweep_that_starts_later(self, served):
        store = small(served.out / "later").sweep(2, confirm=0).store
        ended = lambda: [run.info.status for run in runs_of(store).values()]  # noqa: E731
        served.command.until(lambda: ended() == ["FINISHED"] * 3, "the new sweep")
        assert_logged(store)

    def test_it_listens_on_loopback_only_and_ends_with_a_killed_command(self, served):
        children = served.command.descendants()
        sockets = [each for child in children for each in child.net_connections("inet")]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        served.command.process.send_signal(signal.SIGKILL)
        wait_for(lambda: not any(map(is_alive, children)), "the server to end", seconds=30)
