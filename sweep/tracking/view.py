"""A saved view of MLflow's UI: the report's picture, and the trials as a scatter.

There is no line chart. MLflow joins points in the order of their x values and across any gap, so it
can't draw a curve that turns back.
"""

import io
import json
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

if TYPE_CHECKING:  # the server's process reads this module too
    from sweep.report.findings import Findings


KEY = "sweep"
TAG = f"mlflow.sharedViewState.{KEY}"
#: Sorted by anything but time, the list is flat. Trials folded under a method are in no chart.
ORDER = "sweep.order"
#: Only search trials have these metrics, so a scatter of them never mixes splits or estimates in.
SEARCH, STRENGTH = "search/", "log10_strength"
#: Without the saved view, MLflow sorts its charts by the name before the slash. This comes first.
PICTURE = "1. Report/trade-off"
_STEM = f"images/{PICTURE.replace('/', '~')}+step+0+timestamp+0+sweep"
#: Named as `log_image` does. That would add a step at each call, and show a blurred thumbnail.
FULL_SIZE, THUMBNAIL = f"{_STEM}.png", f"{_STEM}+compressed.png"
#: How many runs MLflow's UI loads at a time.
_PAGE = 100

#: MLflow applies a saved view only to an address that names no filter and no order, and then writes
#: both into the address. So a reload, or Back from a run, would lose the view. This takes them out
#: of the address before MLflow reads it, and puts them back after that.
_SCRIPT = """<script>
function reopenView(event) {
  const asked = location.hash, [path, query] = asked.split("?"), keys = new URLSearchParams(query);
  if (event?.isTrusted === false || keys.get("viewStateShareKey") !== "%s") return;
  if (!keys.has("orderByKey")) return;
  const facets = ["searchFilter", "orderByKey", "orderByAsc", "startTime", "lifecycleFilter",
                  "modelVersionFilter", "datasetsFilter"];
  facets.forEach((key) => keys.delete(key));
  const bare = `${path}?${keys}`;
  history.replaceState(history.state, "", bare);
  const waiting = setInterval(() => {
    if (location.hash === bare) return;
    clearInterval(waiting);
    if (!location.hash.startsWith(`${path}?`) || location.hash === asked) return;
    history.replaceState(history.state, "", asked);
    dispatchEvent(new PopStateEvent("popstate", { state: history.state }));
  }, 50);
}
reopenView();
addEventListener("popstate", reopenView);
</script>"""


def address(server: str, experiment_id: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={KEY}&compareRunsMode=CHART"
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"


def view(findings: "Findings") -> str:
    objectives = findings.objectives
    measures = dict.fromkeys([*objectives, "final_accuracy"])
    widths = {"tags.`rank`": 70, "tags.`test`": 190, "tags.`split`": 90}
    widths |= {f"metrics.`{name}`": 110 for name in measures}
    picture = {"type": "IMAGE", "imageKeys": [PICTURE], "step": 0, "showRunParams": False}
    runs = 1 + sum(1 + len(m.search) + len(m.confirmations) for m in findings.methods)
    title = "Report, and trials on validation" if runs <= _PAGE else "Report, and the listed trials"
    sections = {
        title: [picture, _scatter(*objectives)],
        "The same trials, by strength": [_scatter(STRENGTH, y) for y in objectives],
    }
    state = {
        "orderByKey": f"tags.`{ORDER}`",
        "orderByAsc": True,
        "selectedColumns": list(widths),
        "columnOrder": ["attributes.`Run Name`", *widths],
        "columnWidths": {"attributes.`Run Name`": 330, **widths},
        "runsHiddenMode": "SHOW_ALL",
        # Beside the charts it takes room from the picture, but it has the button to load more.
        "runListHidden": runs <= _PAGE,
        "compareRunCharts": [
            chart | {"uuid": f"{KEY}-{row}-{column}", "metricSectionId": f"{KEY}-{row}"}
            for row, charts in enumerate(sections.values())
            for column, chart in enumerate(charts)
        ],
        "compareRunSections": [
            {"uuid": f"{KEY}-{row}", "name": name, "display": True, "columns": 2, "cardHeight": 520}
            for row, name in enumerate(sections)
        ],
        "isAccordionReordered": True,  # or the sections are sorted by name
    }
    created = int(1000 * findings.results.launches[0].created)
    return json.dumps({"name": "Sweep", "createdAt": created, "state": json.dumps(state)})


def squared(png: bytes) -> bytes:
    """At the top of a white square. MLflow shows a square, of which the card has the upper part."""
    with Image.open(io.BytesIO(png)) as picture:
        side = max(picture.width, int(1.7 * picture.height))
        square = Image.new("RGB", (side, side), "white")
        square.paste(picture, ((side - picture.width) // 2, 0))
    square.save(buffer := io.BytesIO(), "png", compress_level=1)
    return buffer.getvalue()


def create_app() -> object:
    """MLflow's own server, with our script in its page. `server.py` starts it as a plug-in."""
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    page = Path(str(pages.static_folder), "index.html").read_text()
    pages.view_functions["serve"] = lambda: page.replace("</head>", f"{_SCRIPT % KEY}</head>")
    return app


def _scatter(x: str, y: str) -> dict[str, object]:
    axes = {"xaxis": x, "yaxis": y}
    return {"type": "SCATTER"} | {k: {"key": SEARCH + axes[k], "type": "METRIC"} for k in axes}
