"""MLflow's own server, with one script added to its page. `server.py` starts it as a plug-in.

MLflow applies a saved view only to an address that names no filter and no order, and then writes
both into the address. So a reload, or Back from a run, would lose the view.
"""

from pathlib import Path

from sweep.mirror.view import KEY

#: It takes those out of the address before MLflow reads it, and puts them back after that.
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


def create_app() -> object:
    from mlflow.server import app as pages
    from mlflow.server.fastapi_app import app

    page = Path(str(pages.static_folder), "index.html").read_text()
    pages.view_functions["serve"] = lambda: page.replace("</head>", f"{_SCRIPT % KEY}</head>")
    return app
