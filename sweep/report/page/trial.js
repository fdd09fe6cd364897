// The trial beside the plot: its figures, its accuracy matrix and its command.

const MOST_WRITTEN_TASKS = 12;

const figuresOf = ({ figures }) => figures.map((figure, i) => `${data.measures[i]} ${figure}`);
const inOneLine = (point) => `${figuresOf(point).join(" · ")} (${point.scoring})`;
// Of a point that is drawn at its estimate.
const ownRunsOf = ({ own }) => (own ? [`Its own runs: ${inOneLine(own)}`] : []);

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

// `points` all lie at one place of the plot.
function showTrial(points, point = points[0]) {
  const aside = document.getElementById("trial");
  if (!point) return aside.replaceChildren(element("p", "No trial is complete.", "note"));
  const which = point.seeds > 1 ? `one of the ${point.seeds} seeds in the mean` : "this run";
  aside.replaceChildren(
    ...(points.length > 1 ? choiceAmong(points, point) : []),
    element("h3", `${point.name} ${point.setting}`),
    ...[inOneLine(point), ...ownRunsOf(point)].map((line) => element("p", line, "note")),
    matrixOf(point),
    element("p", "Its runs' accuracy (%) on each task (columns) after learning each task (rows).", "note"),
    element("p", `This command repeats ${which} (seed ${point.seed}).`, "note"),
    copyable(point.command),
  );
}

function choiceAmong(points, shown) {
  const buttons = Object.assign(element("div"), { id: "here" });
  points.forEach((point, index) => {
    const button = buttons.appendChild(element("button", point.name));
    button.setAttribute("aria-pressed", point === shown);
    button.addEventListener("click", () => {
      showTrial(points, point);
      document.getElementById("here").children[index].focus();
    });
  });
  return [element("p", `${points.length} trials lie here:`, "note"), buttons];
}
