// The explorer. All that it shows follows from `state`, which the address keeps.

const byId = id => document.getElementById(id);
const { views, layouts, frames, values, arrays, notes } = JSON.parse(byId("data").textContent);
const camera = new Camera(byId("graph"), byId("canvas"));
const forwardCount = frames.filter(frame => frame.pass === "forward").length;

// A step of -1 is the start, where every number shows. `box` is the selected one, or -1.
let state = { step: -1, view: 0, box: -1 };
let drawnView = null, boxElements = [], arrowElements = [];

// Places. A place is [view, box], and each view but the first is inside a place.

function placesAround(place) {
  const places = [];
  for (; place; place = views[place[0]].parent) places.push(place);
  return places;
}

const boxAt = ([view, box]) => views[view].boxes[box];

/** The box of a view that a step happens in, or -1. */
const boxOf = (step, view) => placesAround(frames[step]?.at).find(place => place[0] === view)?.[1] ?? -1;

frames.forEach((frame, step) => placesAround(frame.at).forEach(place => (boxAt(place).firstStep ??= step)));

// Moving

function go(change) {
  state = { ...state, ...change };
  render();
  try {
    history.replaceState(null, "", `#step=${state.step + 1}&view=${state.view}&box=${state.box + 1}`);
  } catch {
    // A notebook's frame has no address.
  }
}

function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1)), read = name => parseInt(address.get(name)) || 0;
  const view = views[read("view")] ? read("view") : 0, step = read("step") - 1, box = read("box") - 1;
  state = { step: frames[step] ? step : -1, view, box: views[view].boxes[box] ? box : -1 };
  render();
}

/** To a step, in its innermost view. */
function goToStep(step) {
  step = Math.max(-1, Math.min(step, frames.length - 1));
  go({ step, view: frames[step]?.at[0] ?? 0, box: -1 });
}

/** To a step, in a view no deeper than this one. From one turn of a loop that may be the next turn. */
function goAlongside(step) {
  if (!frames[step]) return step < 0 && goToStep(-1);
  const outer = placesAround([state.view, 0]).map(([view]) => views[view].parent?.join());
  const view = placesAround(frames[step].at).find(([view]) => outer.includes(views[view].parent?.join()))[0];
  go({ step, view, box: -1 });
}

/** The first step that is past the current box, or past the whole view. */
function stepPast(isInside, direction) {
  let step = state.step + direction;
  while (frames[step] && frames[step].pass === frames[state.step]?.pass && isInside(step)) step += direction;
  return step;
}

function stepOver(direction) {
  const box = boxOf(state.step, state.view), isClosed = views[state.view].boxes[box]?.opens;
  goAlongside(stepPast(step => isClosed && boxOf(step, state.view) === box, direction));
}

/** Open a box: where the current step is, if that is inside it. */
function openBox(box) {
  const inside = views[state.view].boxes[box]?.opens;
  if (inside) go({ view: inside.find(view => boxOf(state.step, view) >= 0) ?? inside[0], box: -1 });
}

const activeBox = () => (state.box >= 0 ? state.box : boxOf(state.step, state.view));

/** Finish this view's steps, as a debugger does, and go on in the view around it. */
function stepOut() {
  if (!views[state.view].parent) return;
  const [view, box] = views[state.view].parent;
  if (boxOf(state.step, state.view) < 0) return go({ view, box });
  const step = stepPast(step => boxOf(step, view) === box, 1);
  state.view = view;
  frames[step] ? goAlongside(step) : go({ step: step - 1, box: -1 });
}

function leave() {
  const parent = views[state.view].parent;
  if (state.box >= 0) go({ box: -1 });
  else if (parent) go({ view: parent[0], box: boxOf(state.step, parent[0]) === parent[1] ? -1 : parent[1] });
}

// The graph

function reading(name, array, asGrid) {
  const scalar = array.bytes && !array.shape.length && number(unpack(array).numbers[0], array.whole);
  const content = asGrid && array.bytes ? grid(array) : make("span", {}, scalar || summaryOf(array));
  const className = `reading ${array.gradient ? "gradient" : "data"} ${array.verdict ?? ""}`;
  return make("div", { className }, make("span", {}, name), content);
}

function boxElement(box, index, [left, top, width, height]) {
  const [title, remarks] = box.lines, value = values[box.values[0]];
  const element = make(
    "button",
    { className: `box ${box.kind}`, id: `box-${index}`, style: `left:${left}px;top:${top}px;width:${width}px;height:${height}px` },
    title.map(line => make("div", { className: "title" }, line)),
    [...remarks, value?.shape].filter(Boolean).map(line => make("div", { className: "remark" }, line)),
    arrays[value?.data] && reading("value", arrays[value.data], box.grid),
    arrays[value?.grad] && reading("grad", arrays[value.grad], box.grid),
    box.opens && make("span", { className: "open", title: "Open" }, "⊞"),
  );
  element.classList.toggle("opens", Boolean(box.opens));
  element.classList.toggle("fault", Boolean(box.fault));
  element.onclick = event => {
    const opening = box.opens && (state.box === index || event.target.className === "open");
    opening ? openBox(index) : go({ box: index, pointed: true });
  };
  element.onfocus = () => element.matches(":focus-visible") && camera.reveal([left, top, width, height]);
  return element;
}

function drawView() {
  const view = views[state.view], layout = layouts[view.layout], hadFocus = byId("canvas").contains(document.activeElement);
  const svg = make("div");
  svg.innerHTML = `<svg aria-hidden="true"><marker id="tip" viewBox="0 0 10 10" refX="9" refY="5" markerWidth="9"
    markerHeight="9" markerUnits="userSpaceOnUse" orient="auto"><path d="M0,0L10,5L0,10z"/></marker>
    ${layout.arrows.map(([, , path]) => `<path class="arrow" d="${path}"/>`).join("")}</svg>`;
  arrowElements = [...svg.querySelectorAll(".arrow")];
  boxElements = view.boxes.map((box, index) => boxElement(box, index, layout.boxes[index]));
  byId("canvas").replaceChildren(svg, ...boxElements);
  camera.size = layout.size;
  camera.fit(READABLE);
  camera.reveal(layout.boxes[0]);
  if (hadFocus) boxElements[Math.max(activeBox(), 0)].focus();
  drawCrumbs();
  drawnView = state.view;
}

function drawCrumbs() {
  const crumbs = placesAround([state.view, -1]).reverse().map(([view, box]) => {
    const onclick = () => go({ view, box: boxOf(state.step, view) === box ? -1 : box });
    const turns = views[view].parent ? boxAt(views[view].parent).opens : [];
    return [
      view > 0 && "›",
      make("button", { onclick, ariaCurrent: view === state.view ? "location" : null }, views[view].title),
      turns.length > 1 && turnChooser(turns, view),
    ];
  });
  byId("crumbs").replaceChildren(...crumbs.flat().filter(Boolean));
  byId("crumbs").scrollLeft = byId("crumbs").scrollWidth;
}

function turnChooser(turns, shown) {
  const options = turns.map((view, turn) => make("option", { selected: view === shown }, `${turn + 1} of ${turns.length}`));
  const onchange = event => {
    go({ view: turns[event.target.selectedIndex], box: shown === state.view ? state.box : -1 });
    [...byId("crumbs").querySelectorAll("select")].at(-1).focus();
  };
  return make("select", { ariaLabel: "Repetition", onchange }, options);
}

function markBoxes() {
  const { step, view } = state, boxes = views[view].boxes, layout = layouts[views[view].layout];
  const current = boxOf(step, view), wanted = frames[step]?.target;
  const target = current < 0 ? -1 : boxes.findIndex(box => box.values.includes(wanted));
  boxes.forEach((box, index) => {
    const element = boxElements[index], waiting = step >= 0 && step < box.firstStep;
    const marks = { waiting, current: index === current, target: index === target, selected: index === state.box };
    for (const [name, on] of Object.entries(marks)) element.classList.toggle(name, on);
    element.querySelector(".data")?.classList.toggle("unknown", waiting);
    element.querySelector(".gradient")?.classList.toggle("unknown", step >= 0 && step < values[box.values[0]].frame);
  });
  layout.arrows.forEach(([tail, head], index) => {
    arrowElements[index].classList.toggle("current", head === current && (tail === target || frames[step].pass === "forward"));
  });
  if (activeBox() >= 0 && !state.pointed) camera.reveal(layout.boxes[activeBox()], layout.boxes[target]);
  state.pointed = false;
}

// The panel

const formula = text => make("p", { className: "formula" }, text);

function figures(pairs) {
  const held = pairs.filter(([, array]) => arrays[array]);
  return make("div", { className: "figures" }, held.map(([name, array]) => figure(name, arrays[array])));
}

function inspector(value) {
  const toStep = "frame" in value && make("button", { onclick: () => goToStep(value.frame) }, "Its gradient's step");
  const heading = make("h3", {}, value.name, make("small", {}, `${value.about} ${value.shape}`), toStep);
  return [heading, figures([[value.name, value.data], [value.gradName, value.grad]])];
}

function drawDetails() {
  const box = views[state.view].boxes[state.box];
  byId("details").hidden = !box;
  if (!box) return;
  const content = make(
    "div",
    {},
    make("button", { id: "close", ariaLabel: "Close the details", onclick: leave }, "×"),
    make("h2", {}, box.title),
    [box.remarks[0]?.startsWith(box.name) ? "" : box.name, ...box.remarks, box.code].filter(Boolean).map(remark),
    box.opens && make("button", { id: "open", onclick: () => openBox(state.box) }, "Open"),
    box.values.slice(0, 12).flatMap(value => inspector(values[value])),
  );
  byId("details").replaceChildren(content);
}

const KEYS = {
  "→ ←": "the next step, or the one before",
  "↓ ↑": "step over a box",
  "i, o": "step into a box, or out of this view",
  "Tab, Enter": "choose a box and inspect it; again to open it",
  Esc: "close",
  "/": "find",
  "+ − 0": "zoom; or scroll, pinch and drag",
};

function introduction() {
  const keys = Object.entries(KEYS).flatMap(([key, meaning]) => [make("dt", {}, key), make("dd", {}, meaning)]);
  const lead = "Choose a box to inspect its tensors, or ⊞ to open it. Next steps through the computation.";
  return [make("p", {}, lead), notes.map(remark), make("dl", {}, keys)];
}

function explanation(frame) {
  const closed = views[state.view].boxes[boxOf(state.step, state.view)];
  const definitions = (frame.definitions ?? []).map(formula), backward = frame.pass === "backward";
  return [
    closed?.opens && remark(`Inside ${views[closed.opens.find(view => boxOf(state.step, view) >= 0)].title}:`),
    frame.context && remark(`Through ${frame.context}`),
    backward && definitions,
    make("h2", {}, frame.title),
    !backward && definitions,
    (frame.remarks ?? []).map(remark),
    figures(frame.arrays ?? []),
    frame.latex && make("details", {}, make("summary", {}, "LaTeX"), formula(frame.latex)),
  ];
}

function counter(step) {
  const backwardCount = frames.length - forwardCount - 1;
  if (step < 0) return `${forwardCount} forward` + (backwardCount > 0 ? `, ${backwardCount} back` : "");
  if (step < forwardCount) return `forward ${step + 1} of ${forwardCount}`;
  return step === forwardCount ? "backward starts" : `backward ${step - forwardCount} of ${backwardCount}`;
}

function render() {
  const { step, view } = state, frame = frames[step], atEnd = step === frames.length - 1;
  document.body.className = frame?.pass ?? "";
  byId("step").replaceChildren(make("div", {}, ...(frame ? explanation(frame) : introduction())));
  drawDetails();
  byId("step").parentElement.scrollTop = 0;
  byId("slider").value = step;
  byId("counter").textContent = counter(step);
  const cannotOpen = !views[view].boxes[activeBox()]?.opens;
  const disabled = { first: step < 0, previous: step < 0, next: atEnd, over: atEnd, last: atEnd, into: cannotOpen, out: !view };
  for (const [id, off] of Object.entries(disabled)) byId(id).disabled = off;
  if (drawnView !== view) drawView();
  markBoxes();
}

// Finding

/** Tensors by name, and boxes by their words. The shortest match is the likeliest. */
function matches(query) {
  const found = values.filter(value => value.at).map(value => ({ text: value.name, place: value.at }));
  views.forEach((view, number) => view.boxes.forEach((box, index) => {
    if (box.kind === "outside") return;
    const place = [number, index];
    found.push({ text: box.name, place }, { text: box.title, place }, ...box.remarks.map(text => ({ text, place, minor: 1 })));
  }));
  const plain = text => text.normalize("NFKC").toLowerCase(), seen = new Set();
  return found
    .filter(({ text }) => plain(text).includes(plain(query)))
    .sort((a, b) => (a.minor ?? 0) - (b.minor ?? 0) || a.text.length - b.text.length)
    .filter(({ place }) => !seen.has(place.join()) && seen.add(place.join()));
}

function search() {
  const query = byId("search").value.trim(), found = query ? matches(query) : [];
  const results = found.slice(0, 30).map(({ text, place: [view, box] }) => {
    const onclick = () => {
      endSearch();
      go({ view, box });
      boxElements[box].focus();
    };
    return make("button", { onclick }, make("b", {}, text), make("small", {}, `${boxAt([view, box]).title}, in ${views[view].title}`));
  });
  const rest = found.length > 30 ? `and ${found.length - 30} more` : found.length ? "" : "Nothing has that name.";
  byId("found").replaceChildren(...results, ...(rest ? [remark(rest)] : []));
  byId("found").hidden = !query;
}

function endSearch() {
  byId("search").value = "";
  byId("found").hidden = true;
  document.activeElement.blur();
}

function keyInFinder(event) {
  const stops = [byId("search"), ...byId("found").querySelectorAll("button")], at = stops.indexOf(event.target);
  if (event.key === "Escape") endSearch();
  else if (event.key === "Enter" && at === 0) stops[1]?.click();
  else if (event.key === "ArrowDown" || event.key === "ArrowUp") stops[at + (event.key === "ArrowUp" ? -1 : 1)]?.focus();
  else return;
  event.preventDefault();
}

// Buttons and keys

const ACTIONS = [
  ["first", ["Home"], () => goToStep(-1)],
  ["previous", ["ArrowLeft"], () => goToStep(state.step - 1)],
  ["next", ["ArrowRight"], () => goToStep(state.step + 1)],
  ["last", ["End"], () => goToStep(frames.length - 1)],
  ["over", ["ArrowDown"], () => stepOver(1)],
  [null, ["ArrowUp"], () => stepOver(-1)],
  ["into", ["i"], () => openBox(activeBox())],
  ["out", ["o"], stepOut],
  [null, ["Escape"], leave],
  [null, ["/"], () => byId("search").focus()],
  ["larger", ["+", "="], () => camera.zoom(1.25)],
  ["smaller", ["-"], () => camera.zoom(0.8)],
  ["fit", ["0"], () => camera.fit()],
];

for (const [id, , act] of ACTIONS) if (id) byId(id).onclick = act;

addEventListener("keydown", event => {
  if (byId("finder").contains(event.target)) return keyInFinder(event);
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, .scroller")) return;
  const action = ACTIONS.find(([, keys]) => keys.includes(event.key));
  if (!action) return;
  event.preventDefault();
  action[2]();
});
byId("slider").max = frames.length - 1;
byId("slider").oninput = event => goToStep(Number(event.target.value));
byId("search").oninput = search;
addEventListener("hashchange", readAddress);
addEventListener("resize", () => {
  drawnView = null;
  render();
});
readAddress();
