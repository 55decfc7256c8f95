"use strict";

const byId = (id) => document.getElementById(id);
const { frames, boxes } = JSON.parse(byId("data").textContent);
const svg = document.querySelector("#graph svg");
const forwardCount = frames.filter((frame) => frame.phase === "forward").length;
let current = 0;

// For each box, the frame in which its value is first computed, and that in which its gradient is complete.
const computedAt = new Map();
const completeAt = new Map();
frames.forEach((frame, index) => {
  if (frame.phase === "forward" && !computedAt.has(frame.box)) computedAt.set(frame.box, index);
  if (frame.completes) completeAt.set(frame.target, index);
});

// The panel. Names come from the user, so they go in as text and never as markup.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function gridCell([text, colour]) {
  const cell = element("td", text === "0" ? "zero" : "", text);
  cell.style.background = colour;
  return cell;
}

function figure({ name, shape, grad, grid, summary }) {
  const body = grid ? element("table", "", ...grid.map((row) => element("tr", "", ...row.map(gridCell)))) : summary;
  return element("figure", grad ? "grad" : "", element("figcaption", "", name, element("small", "", shape)), body);
}

function fill(section, context, { title, remarks, numbers }) {
  section.replaceChildren(
    element("p", "context", context),
    element("h2", "", title),
    ...remarks.map((remark) => element("p", "remark", remark)),
    element("div", "numbers", ...numbers.map(figure)),
  );
}

// Stepping

function show(index) {
  current = Math.max(0, Math.min(frames.length - 1, index));
  const frame = frames[current];
  const backward = frame.phase === "backward";
  document.body.className = frame.phase;
  boxes.forEach((_, box) => {
    const waiting = current < (computedAt.get(box) ?? 0);
    const classes = byId(`box-${box}`).classList;
    classes.toggle("waiting", waiting);
    classes.toggle("current", box === frame.box);
    classes.toggle("target", box === frame.target);
    byId(`a_value-${box}`)?.classList.toggle("unknown", waiting);
    for (const row of ["grad", "weights"]) {
      byId(`a_${row}-${box}`)?.classList.toggle("unknown", current < (completeAt.get(box) ?? frames.length - 1));
    }
  });
  for (const edge of svg.querySelectorAll(".edge")) {
    const [tail, head] = edge.id.split("-").slice(1).map(Number);
    edge.classList.toggle("current", head === frame.box && (!backward || tail === frame.target));
  }
  fill(byId("step"), frame.context ? `Back through ${frame.context}` : backward ? "Backward" : "Forward", frame);
  byId("counter").textContent = backward
    ? `backward ${current - forwardCount} of ${frames.length - forwardCount - 1}`
    : `forward ${current + 1} of ${forwardCount}`;
  byId("slider").value = current;
  byId("first").disabled = byId("previous").disabled = current === 0;
  byId("last").disabled = byId("next").disabled = current === frames.length - 1;
}

// Pan and zoom move the SVG's viewBox.

const view = svg.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };
const pointAt = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
let drag = null;

function zoom(factor, centre = { x: view.x + view.width / 2, y: view.y + view.height / 2 }) {
  const width = Math.max(whole.width / 50, Math.min(whole.width * 4, view.width * factor));
  const scale = width / view.width;
  view.x = centre.x + (view.x - centre.x) * scale;
  view.y = centre.y + (view.y - centre.y) * scale;
  view.width *= scale;
  view.height *= scale;
}

function fit() {
  Object.assign(view, whole);
  zoom(Math.max(1, svg.getScreenCTM().a / 2)); // a tiny graph need not fill the window
}

function select(node) {
  byId("details").hidden = !node;
  if (node) fill(byId("details"), "Selected, after the whole pass", boxes[Number(node.id.split("-")[1])]);
}

svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(event.deltaY / 500), pointAt(event));
}, { passive: false });
svg.addEventListener("pointerdown", (event) => {
  drag = { from: pointAt(event), x: event.clientX, y: event.clientY, moved: false };
});
window.addEventListener("pointermove", (event) => {
  if (!drag || !event.buttons) return;
  drag.moved ||= Math.hypot(event.clientX - drag.x, event.clientY - drag.y) > 4;
  if (!drag.moved) return;
  const to = pointAt(event);
  view.x += drag.from.x - to.x;
  view.y += drag.from.y - to.y;
});
window.addEventListener("pointerup", (event) => {
  if (drag && !drag.moved) select(event.target.closest(".node"));
  drag = null;
});

const actions = {
  first: () => show(0),
  previous: () => show(current - 1),
  next: () => show(current + 1),
  last: () => show(frames.length - 1),
  fit,
};
const keys = {
  Home: actions.first, ArrowLeft: actions.previous, ArrowRight: actions.next, End: actions.last,
  0: fit, "+": () => zoom(0.8), "=": () => zoom(0.8), "-": () => zoom(1.25), Escape: () => select(null),
};
for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
document.addEventListener("keydown", (event) => {
  if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  keys[event.key]();
});
byId("slider").max = frames.length - 1;
byId("slider").addEventListener("input", (event) => show(Number(event.target.value)));

svg.querySelectorAll("a").forEach((link) => link.replaceWith(...link.childNodes));
svg.querySelectorAll("title").forEach((title) => title.remove()); // Graphviz's tooltips are its internal ids
document.querySelector("main").classList.toggle("stacked", whole.width > 1.6 * whole.height || innerWidth < 700);
fit();
show(0);
