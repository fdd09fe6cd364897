// The interactive trade-off plot. Its data come from plot.py.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const plot = document.getElementById("plot");
const chooser = document.getElementById("panel");
const switches = [...document.querySelectorAll("#controls input")];
const MOST_WRITTEN_TASKS = 12;

const panel = () => data.panels[chooser.selectedIndex];

// Plotly reads tags in its text, and names are the user's own.
const plain = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);

const figuresOf = (point) => data.measures.map((name, i) => `${name} ${point.figures[i]}`);

function hoverText(point) {
  const lines = [...point.setting.split(" "), ...figuresOf(point), point.scoring];
  return [`<b>${plain(point.name)}</b>`, ...lines.filter(Boolean).map(plain)].join("<br>");
}

function tracesOf(series, index, faint) {
  const { colour, symbol } = data.methods[index];
  const trace = (points, details) => ({
    x: points.map((point) => point.at[0]),
    y: points.map((point) => point.at[1]),
    meta: index,
    visible: switches[index].checked,
    ...details,
  });
  const line = (places, dash) =>
    trace(places.map((place) => series.points[place]), {
      mode: "lines",
      hoverinfo: "skip",
      opacity: faint ? 0.45 : 1,
      line: { color: colour, width: 1.5, dash },
    });
  const marks = (points, size, opacity, details) =>
    trace(points, {
      mode: "markers",
      hoverinfo: "text",
      text: points.map(hoverText),
      customdata: points.map((point) => point.place),
      marker: { color: colour, symbol, size, opacity },
      ...details,
    });
  series.points.forEach((point, place) => (point.place = place));
  const front = new Set(series.front);
  const confirmed = series.points.filter((point) => point.confirmed);
  const rest = series.points.filter((point) => !point.confirmed && !front.has(point.place));
  const bars = (axis) => ({
    array: confirmed.map((point) => point.margin[axis]),
    color: colour,
    thickness: 1.3,
    width: 0,
  });
  return {
    below: [
      line(series.curve, "dot"),
      line(series.front, "solid"),
      marks(rest, 6, 0.35 * Math.min(1, 15 / Math.sqrt(rest.length))),
      marks(series.front.map((place) => series.points[place]), 8, faint ? 0.5 : 1),
    ],
    above: marks(confirmed, 13, 1, { error_x: bars(0), error_y: bars(1) }),
  };
}

function draw() {
  const points = panel().methods.flatMap((series) => series.points);
  const confirmed = points.some((point) => point.confirmed);
  const searched = points.some((point) => !point.confirmed);
  const split = confirmed ? `test split${searched ? "; faint: validation" : ""}` : "validation split";
  const axis = (title) => ({
    title: { text: `${title}, ${split}`, font: { size: 13 } },
    gridcolor: "#ececec",
    zerolinecolor: "#ccc",
  });
  const groups = panel().methods.map((series, index) => tracesOf(series, index, confirmed));
  return Plotly.react(
    plot,
    [...groups.flatMap((group) => group.below), ...groups.map((group) => group.above).reverse()],
    {
      xaxis: axis(data.axes[0]),
      yaxis: axis(data.axes[1]),
      font: { family: "system-ui, sans-serif" },
      hovermode: "closest",
      hoverlabel: { bgcolor: "white", align: "left", font: { color: "#1c1c1c" } },
      margin: { l: 60, r: 10, t: 10, b: 50 },
      showlegend: false,
    },
    { responsive: true, displayModeBar: false },
  );
}

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function matrixOf(point) {
  const cells = Array.from(atob(point.matrix), (character) => character.charCodeAt(0));
  const count = (Math.sqrt(8 * cells.length + 1) - 1) / 2;
  const written = count <= MOST_WRITTEN_TASKS;
  const table = element("table", "", written ? "matrix" : "matrix dense");
  for (let after = 0; after < count; after++) {
    const row = table.insertRow();
    if (written) row.append(element("th", after));
    for (let task = 0; task < count; task++) {
      const cell = row.insertCell();
      if (task > after) continue;
      const value = cells[(after * (after + 1)) / 2 + task];
      const depth = (value / 100) ** 3;
      cell.textContent = written ? value : "";
      cell.title = `Task ${task} (${panel().tasks[task]}) after task ${after}: ${value}%`;
      cell.style.background = `hsl(205 70% ${97 - 67 * depth}%)`;
      cell.style.color = depth > 0.7 ? "white" : "black";
    }
  }
  if (written) {
    const tasks = Array.from({ length: count }, (_, task) => element("th", task));
    table.insertRow().append(element("th"), ...tasks);
  }
  return table;
}

function showTrial(point) {
  const aside = document.getElementById("trial");
  if (!point) return aside.replaceChildren(element("p", "No trial is complete.", "note"));
  aside.replaceChildren(
    element("h3", `${point.name} ${point.setting}`),
    element("p", `${figuresOf(point).join(" · ")} (${point.scoring})`, "note"),
    matrixOf(point),
    element("p", "Accuracy (%) on each task (columns) after learning each task (rows).", "note"),
    element("pre", point.command),
  );
}

// Before any click, the recommended setting with the best final accuracy.
function showBest() {
  const picks = panel().methods.map((series) => series.points[series.picks[0]]).filter(Boolean);
  picks.sort((a, b) => b.confirmed - a.confirmed || b.accuracy - a.accuracy);
  showTrial(picks[0]);
}

draw().then(() => {
  plot.on("plotly_click", ({ points: [hit] }) =>
    showTrial(panel().methods[hit.data.meta].points[hit.customdata]),
  );
  switches.forEach((input) => input.addEventListener("change", draw));
  chooser.addEventListener("change", () => draw().then(showBest));
  showBest();
});
