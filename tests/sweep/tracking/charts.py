"""What MLflow's charts must show in a browser."""

import io
import re

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import expect

#: Its assistant's panel opens by itself on a first visit.
NO_ASSISTANT = "localStorage['mlflow.assistant.fab.autoOpenedOnFirstLoad_v1'] = true"

_BYTES = "async (image) => [...new Uint8Array(await (await fetch(image.src)).arrayBuffer())]"


def cards(tab):
    return tab.get_by_test_id("experiment-view-compare-runs-card")


def assert_opens_on_the_picture(tab, store):
    image = cards(tab).first.locator("img")
    expect(image).to_be_in_viewport()
    shown = Image.open(io.BytesIO(bytes(image.evaluate(_BYTES))))
    with Image.open(store.folder / "report/pareto.png") as figure:
        assert shown.crop((0, 0, *figure.size)).tobytes() == figure.convert("RGB").tobytes()
    inner, outer = image.bounding_box(), cards(tab).first.bounding_box()
    assert inner["x"] + inner["width"] < outer["x"] + outer["width"]
    expect(cards(tab).first).to_contain_text("Result: ewc first")
    expect(tab.get_by_text(re.compile(r"^ewc ranks first, with .* test split"))).to_be_in_viewport()


def assert_has_the_scatter(tab, store):
    """Beside the picture: each search trial of the report's table, and no other point."""
    chart = cards(tab).nth(1)
    trials = pd.read_csv(store.folder / "report/trials.csv").query("phase == 'search'")
    expect(points := chart.locator(".scatterlayer .point")).to_have_count(len(trials))
    expect(chart).to_be_in_viewport()
    assert chart.bounding_box()["y"] == cards(tab).first.bounding_box()["y"]
    (drawn,) = chart.locator(".js-plotly-plot").evaluate("plot => plot.data")
    assert drawn["mode"] == "markers"
    names = [name.partition(" ")[0] for _, name in drawn["customdata"]]
    trials = trials.set_index(trials.method + "/" + trials.trial.astype(str)).loc[names]
    np.testing.assert_allclose(drawn["x"], trials.forgetting, atol=1e-4)
    np.testing.assert_allclose(drawn["y"], trials.intransigence, atol=1e-4)

    highest = int(np.argmax(drawn["y"]))  # which stands apart from the others
    points.nth(highest).hover(force=True)
    tooltip = tab.get_by_test_id("tooltip-container")
    expect(tooltip.get_by_role("link")).to_have_text(f"{names[highest]} strength=1e6")
    expect(tooltip).to_contain_text(str(drawn["y"][highest]))
    tab.mouse.move(0, 0)
