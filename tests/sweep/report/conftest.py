import pytest

from sweep.report import write_report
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
