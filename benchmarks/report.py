"""What a report, its page and logging to MLflow cost, at the default size and at 5,000 trials.

    python -m benchmarks.report
    python -m benchmarks.report status 50 200    (`sweep.status` on sweeps of that many methods)

The sweeps are made up (tests/sweep/report/factory.py): ten tasks, vanilla and four methods, five
confirmation seeds. Only their size matters here. All figures are CPU seconds: Python's without the
imports, and the page's those of a headless Chromium's main thread, the median of three visits.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

import sweep.report.write  # noqa: F401 (imported before the clock starts)
from benchmarks.whole_sweep import seconds_of
from sweep.report import write_report
from sweep.tracking import sync
from sweep.tracking.backend import Backend
from tests.sweep.report.browser import launch, place_of
from tests.sweep.report.factory import Factory

LABELS = ("vanilla", "l2", "ewc", "lwf", "aux-us")
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def visit(browser, page, name):
    """Seconds until the plot is drawn, a click is answered, and a method is switched off."""
    tab = browser.new_page(viewport={"width": 1400, "height": 900})
    tab.set_default_timeout(300_000)
    tools = tab.context.new_cdp_session(tab)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy():
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    def seconds(action, condition):
        started = busy()
        action()
        tab.wait_for_function(f"() => {condition}")
        tab.evaluate(PAINTED)
        return busy() - started

    shown, points = "document.querySelector('#trial h3')", "plot.querySelectorAll('.point').length"
    opening = seconds(lambda: tab.goto(page.as_uri()), shown)
    tab.get_by_label("Show every trial").check()
    place, count = place_of(tab, name), tab.evaluate(points)
    click = seconds(lambda: tab.mouse.click(*place), f"{shown}.textContent.startsWith('{name} ')")
    switch = seconds(lambda: tab.get_by_label("l2").dispatch_event("click"), f"{points} < {count}")
    tab.close()
    return opening, click, switch


def measure(browser, out, trials):
    small = trials < 100
    results = Factory(out / str(trials), LABELS, tasks=10, on_disk=small).sweep(trials)
    searched = results.trials(phase="search")
    print(f"{len(searched)} trials")
    print(f"  report: {cpu_seconds(lambda: write_report(results)):.1f} s")
    page = results.store.folder / "report/index.html"
    outlier = max(searched, key=lambda trial: trial.means["validation"]["intransigence"])
    visits = [visit(browser, page, outlier.name) for _ in range(3)]
    opening, click, switch = map(median, zip(*visits, strict=True))
    print(f"  page: {page.stat().st_size / 1e6:.1f} MB, opens in {opening:.1f} s")
    print(f"  page: a click takes {click:.2f} s, a switch {switch:.2f} s")
    if small:
        print(
            f"  a new MLflow database, with the import: {cpu_seconds(Backend(out).connect):.1f} s"
        )
        print(f"  logging all of it: {cpu_seconds(lambda: sync(results.store)):.1f} s")


def measure_status(out, methods):
    labels = ("vanilla", *(f"m{number}" for number in range(1, methods)))
    Factory(out / "s", labels, tasks=3, seeds=5, estimates=True).sweep(12)
    reading = seconds_of("-c", "import sys, sweep; sweep.load(sys.argv[1])", str(out / "s"))
    status = seconds_of("-m", "sweep.status", f"out={out}", "cluster=local")
    print(f"{methods} methods: {status:.1f} s, {status / reading:.1f} times reading the sweep")


def main():
    if sys.argv[1:2] == ["status"]:
        for methods in sys.argv[2:]:
            with tempfile.TemporaryDirectory() as folder:
                measure_status(Path(folder), int(methods))
        return
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = launch(playwright)
        for trials in (12, 1250):
            measure(browser, Path(folder), trials)


if __name__ == "__main__":
    main()
