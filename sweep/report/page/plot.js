// The interactive trade-off plot. Its data come from plot.py.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const plot = document.getElementById("plot");
const chooser = document.getElementById("panel");
const switches = [...document.querySelectorAll("#methods input")];
const singles = document.getElementById("singles");
const MOST_WRITTEN_TASKS = 12;

const panel = () => data.panels[chooser.selectedIndex];

// Plotly reads tags in its text, and names are the user's own.
const plain = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);

const figuresOf = (point) => data.measures.map((name, i) => `${name} ${point.figures[i]}`);

function hoverText(point) {
  const lines = [...point.setting.split(" "), ...figuresOf(point), point.scoring];
  return [`<b>${plain(point.name)}</b>`, ...lines.filter(Boolean).map(plain)].join("<br>");
}

function tracesOf(series, index) {
  const { label, colour, symbol } = data.methods[index];
  const trace = (places, details) => ({
    x: places.map((at) => at[0]),
    y: places.map((at) => at[1]),
    meta: index,
    visible: switches[index].checked,
    ...details,
  });
  const marks = (points, size, opacity, withBars) => {
    const bars = (axis) => ({
      visible: withBars,
      array: points.map((point) => point.margin[axis]),
      color: colour,
      thickness: 1.3,
      width: 0,
    });
    return trace(points.map((point) => point.at), {
      mode: "markers",
      hoverinfo: "text",
      text: points.map(hoverText),
      customdata: points.map((point) => point.place),
      marker: { color: colour, symbol, size, opacity },
      error_x: bars(0),
      error_y: bars(1),
    });
  };
  series.points.forEach((point, place) => (point.place = place));
  const { curve = [], band = [], points, pick } = series;
  const others =
    panel().split === "test"
      ? marks(points.filter((point) => point.place !== pick?.place), 8, 0.5, true)
      : marks(singles.checked ? points : [], 6, 0.6 * Math.min(1, 15 / Math.sqrt(points.length)), false);
  return {
    band: trace(band.flatMap((piece) => [...piece, [null, null]]), {
      mode: "none",
      fill: "toself",
      fillcolor: colour,
      opacity: 0.09,
      hoverinfo: "skip",
    }),
    curve: trace(curve.map((point) => point.at), {
      mode: "lines",
      hoverinfo: singles.checked ? "skip" : "text",
      text: curve.map((point) => `<b>${plain(label)}</b><br>estimate at strength ${point.strength}`),
      line: { color: colour, width: 2 },
    }),
    others,
    pick: marks(pick ? [pick] : [], 13, 1, true),
  };
}

function draw() {
  const { split, window, methods } = panel();
  singles.disabled = split === "test";
  const range = (singles.checked && !singles.disabled) || !window ? [] : window;
  const axis = (index) => ({
    title: { text: `${data.axes[index]}, ${split} split`, font: { size: 13 } },
    gridcolor: "#ececec",
    zerolinecolor: "#ccc",
    ...(range[index] ? { range: [...range[index]] } : { autorange: true }),
  });
  const groups = methods.map(tracesOf);
  const layer = (name) => groups.map((group) => group[name]);
  return Plotly.react(
    plot,
    [...layer("band"), ...layer("curve"), ...layer("others"), ...layer("pick").reverse()],
    {
      xaxis: axis(0),
      yaxis: axis(1),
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

// Before any click, the best of the recommended settings.
function showBest() {
  const picks = panel().methods.map((series) => series.pick).filter(Boolean);
  showTrial(picks.sort((a, b) => a.loss - b.loss)[0]);
}

draw().then(() => {
  plot.on("plotly_click", ({ points: [hit] }) => {
    const point = panel().methods[hit.data.meta].points[hit.customdata];
    if (point) showTrial(point);
  });
  [...switches, singles].forEach((input) => input.addEventListener("change", draw));
  chooser.addEventListener("change", () => draw().then(showBest));
  showBest();
});
