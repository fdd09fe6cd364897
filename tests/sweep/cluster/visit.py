"""Run on the laptop with MLflow's address and a report's path. It prints what Chromium shows."""

import json
import re
import sys
from pathlib import Path

from browser import launch  # tests/sweep/report/browser.py, copied beside this file
from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    # MLflow draws only the columns in view, and on a first visit its assistant takes a third.
    tab = launch(playwright).new_page(viewport={"width": 2200, "height": 900})
    tab.set_default_timeout(120_000)
    tab.goto(sys.argv[1])
    tab.locator(".js-plotly-plot .point").first.wait_for()
    tab.locator("label:has(input[value=TABLE])").click()
    tab.get_by_role("link", name="tether", exact=True).wait_for()
    tab.locator(".ag-row").get_by_text(re.compile(r"^\d+\.\d+")).first.wait_for()
    shown = {"mlflow": tab.locator("body").inner_text()}
    tab.goto(Path(sys.argv[2]).absolute().as_uri())
    tab.locator("#plot .point").first.wait_for()
    shown["plotted"] = tab.evaluate(
        "panel().methods.flatMap(series => series.points.map(point => point.name))"
    )
    print(json.dumps(shown))
