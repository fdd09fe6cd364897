// What lies under the pointer. Plotly's own answer is one point, and not always the one on top.

const hint = document.getElementById("hint");
// In pixels: how far from its centre a mark answers, and how far a click may slip.
const REACH = 9;
const SLIP = 4;

// The distance on the screen from the pointer to a place, or null outside the axes.
function rulerFrom({ clientX, clientY }) {
  const box = plot.querySelector(".nsewdrag").getBoundingClientRect();
  if (clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom) {
    return null;
  }
  const [[left, right], [bottom, top]] = rangesShown();
  return ([x, y]) =>
    Math.hypot(
      box.left + ((x - left) / (right - left)) * box.width - clientX,
      box.top + ((top - y) / (top - bottom)) * box.height - clientY,
    );
}

const shownMethods = () =>
  panel()
    .methods.map((series, index) => ({ ...series, label: data.methods[index].label }))
    .filter((_, index) => switches[index].checked);

// A recommended setting's mark covers others, so it goes first. Then the nearest does. Of those at
// one place, a confirmed one goes first, and then the better one.
function trialsAt(distanceTo) {
  const hits = shownMethods()
    .flatMap((series) => [...(series.pick ? [series.pick] : []), ...othersOf(series)])
    .map((point) => ({ point, distance: distanceTo(point.at) }))
    .filter(({ distance }) => distance <= REACH);
  const order = ({ point, distance }) => [
    !("loss" in point && distance <= SIZES.pick / 2),
    Math.round(distance / 3),
    !point.confirmed,
    point.loss ?? Number.MAX_VALUE,
    distance,
  ];
  hits.sort((a, b) => order(a).map((key, i) => key - order(b)[i]).find(Boolean) ?? 0);
  const points = hits.map((hit) => hit.point);
  return points.filter(({ name }, place) => points.findIndex((each) => each.name === name) === place);
}

function linesFor(distanceTo) {
  const [point, ...more] = trialsAt(distanceTo);
  if (point) {
    const rest = more.length ? `Click to choose among the ${more.length + 1} trials here.` : "";
    const figures = [...figuresOf(point), point.scoring, ...ownRunsOf(point)];
    return [point.name, ...point.setting.split(" "), ...figures, rest];
  }
  const [nearest] = shownMethods()
    .flatMap(({ label, curve = [] }) => curve.map((each) => ({ label, ...each })))
    .filter(({ at }) => distanceTo(at) <= 2 * REACH)
    .sort((a, b) => distanceTo(a.at) - distanceTo(b.at));
  if (!nearest) return [];
  return [nearest.label, ...figuresOf(nearest), `estimate at strength ${nearest.strength}`];
}

plot.addEventListener("pointermove", (event) => {
  const distanceTo = !event.buttons && rulerFrom(event);
  const lines = distanceTo ? linesFor(distanceTo).filter(Boolean) : [];
  hint.hidden = !lines.length;
  hint.replaceChildren(...lines.map((line) => element("div", line)));
  const box = plot.getBoundingClientRect();
  const [x, y] = [event.clientX - box.left, event.clientY - box.top];
  hint.style.left = "0"; // so that its width does not depend on where it was
  hint.style.left = `${Math.max(0, Math.min(x + 14, box.width - hint.offsetWidth))}px`;
  hint.style.top = `${y > box.height / 2 ? y - hint.offsetHeight - 14 : y + 14}px`;
});
plot.addEventListener("pointerleave", () => (hint.hidden = true));

// Plotly covers the page while a button is down, so the release is heard on the document.
let pressed = null;
plot.addEventListener("pointerdown", (event) => (pressed = event.button ? null : event));
document.addEventListener("pointerup", ({ clientX, clientY }) => {
  const isClick = pressed && Math.hypot(clientX - pressed.clientX, clientY - pressed.clientY) <= SLIP;
  const distanceTo = isClick && rulerFrom(pressed);
  const points = distanceTo ? trialsAt(distanceTo) : [];
  if (points.length) showTrial(points);
  pressed = null;
});
