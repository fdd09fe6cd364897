"""A saved view of MLflow's UI, which by itself opens on runs without a single metric."""

import json
from collections.abc import Sequence

_KEY = "sweep"
TAG = f"mlflow.sharedViewState.{_KEY}"


def address(server: str, experiment_id: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={_KEY}&compareRunsMode=CHART"
    return f"{server.rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"


def view(objectives: Sequence[str], created: float) -> str:
    """The objectives as columns. The charts are the fronts, then each objective by strength."""
    metrics = [f"metrics.`{name}`" for name in dict.fromkeys([*objectives, "final_accuracy"])]
    x, y = objectives
    charts = [_line_chart(f"front/{x}", f"front/{y}")]
    charts += [_line_chart("curve/log10_strength", f"curve/{name}") for name in objectives]
    widths = {"attributes.`Run Name`": 460, **dict.fromkeys(metrics, 130), "tags.`split`": 100}
    section = {"uuid": "trade-off", "name": "Trade-off", "display": True, "columns": 1}
    state = {
        "selectedColumns": [*metrics, "tags.`split`"],
        "columnOrder": list(widths),
        "columnWidths": widths,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": charts,
        "compareRunSections": [section],
        "isAccordionReordered": True,  # or the sections are sorted by name
    }
    return json.dumps(
        {"name": "Sweep", "createdAt": int(1000 * created), "state": json.dumps(state)}
    )


def _line_chart(x: str, y: str) -> dict[str, object]:
    return {
        "uuid": y,
        "type": "LINE",
        "metricSectionId": "trade-off",
        "displayName": f"{y} against {x}",
        "metricKey": y,
        "selectedMetricKeys": [y],
        "xAxisKey": "metric",
        "selectedXAxisMetricKey": x,
        "useGlobalXaxisKey": False,
        "displayPoints": True,
        "lineSmoothness": 0,
    }
