import shutil

import pytest

from sweep.report import write_report
from sweep.report.findings import Findings
from sweep.report.page import page
from sweep.report.tables import all_tables
from tests.sweep.report.browser import chromium, tab  # noqa: F401
from tests.sweep.report.factory import HOSTILE, Factory


@pytest.fixture(scope="session")
def ordinary(tmp_path_factory):
    """A finished sweep with its report. Tests only read it."""
    verdicts = {("l2", "search", 2, None): "diverged", ("l2", "search", 5, None): "failed"}
    factory = Factory(tmp_path_factory.mktemp("runs") / "toy-quick", tasks=3, verdicts=verdicts)
    results = factory.sweep(trials=9)
    write_report(results)
    return results


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """Every name that a user can choose is markup of some kind."""
    factory = Factory(
        tmp_path_factory.mktemp("runs") / "<b>a & $x^2$ 100%",
        labels=HOSTILE,
        tasks=2,
        confirm_on=("../../<u>up",),
        task_prefix="<s>$\\oops$",
    )
    results = factory.sweep(trials=2)
    write_report(results)
    return results


@pytest.fixture
def opened(tab, tmp_path):  # noqa: F811
    """Opens a lone copy of a page, and fails if it asks for anything or complains."""
    complaints = []
    tab.context.set_offline(True)
    tab.on("pageerror", lambda error: complaints.append(error))
    tab.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
    tab.on("console", lambda said: said.type == "error" and complaints.append(said.text))
    path = tmp_path / "index.html"

    def is_own(address):  # Plotly draws a PNG from a blob, which never leaves the page
        return address.partition("#")[0] == path.as_uri() or address.startswith("blob:")

    tab.on("request", lambda asked: is_own(asked.url) or complaints.append(asked.url))

    def open_page(results):
        if (written := results.store.folder / "report/index.html").exists():
            shutil.copy(written, path)
        else:
            path.write_bytes(page(Findings(results), [], all_tables(Findings(results))))
        tab.goto(path.as_uri())
        tab.wait_for_selector("#trial > *")
        return tab

    yield open_page
    assert complaints == []
