// How an array is shown: as numbers, as a heat map and as a histogram. arrays.py packs it.

/** An element. Strings among the children stay text. */
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(child => child || child === 0));
  return element;
}

const remark = text => make("p", { className: "remark" }, text);
const product = sizes => sizes.reduce((total, size) => total * size, 1);
const range = count => Array.from({ length: count }, (_, index) => index);

/** About three digits. Only an exact zero is written 0. */
function number(x, whole = false) {
  if (!Number.isFinite(x)) return Number.isNaN(x) ? "NaN" : x > 0 ? "inf" : "-inf";
  const size = Math.abs(x);
  if (x === 0 || whole) return String(x || 0);
  if (size < 0.001 || size >= 1e5) return x.toExponential(1).replace("+", "");
  return size >= 100 ? x.toFixed(0) : String(Number(x.toPrecision(size < 0.1 ? 2 : 3)));
}

/** The sample's numbers, as planes of rows and columns. */
function unpack(array) {
  if (array.sample) return array.sample;
  const bytes = Uint8Array.from(atob(array.bytes), letter => letter.charCodeAt(0));
  const float = new DataView(new ArrayBuffer(8));
  const numbers = range(bytes.length / array.width).map(index => {
    for (let byte = 0; byte < array.width; byte++) float.setUint8(byte, bytes[index * array.width + byte]);
    return array.width === 8 ? float.getFloat64(0) : float.getFloat32(0);
  });
  const counts = array.counts ?? array.shape, finite = numbers.filter(Number.isFinite);
  const [rows, columns] = [counts.at(-2) ?? 1, counts.at(-1) ?? 1];
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const peak = Math.max(-low, high, 0) || 1;
  return (array.sample = { numbers, finite, counts, rows, columns, planes: product(counts.slice(0, -2)), low, high, peak });
}

/** The index of a plane along the leading axes. */
function indexOfPlane(counts, plane) {
  const leading = counts.slice(0, -2);
  return leading.map((count, axis) => Math.floor(plane / product(leading.slice(axis + 1))) % count);
}

function cell(array, x) {
  const element = make("td", {}, number(x, array.whole));
  if (x === 0 || !Number.isFinite(x)) element.className = x === 0 ? "zero" : "odd";
  else element.style.background = `rgb(var(--${array.gradient ? "orange" : "blue"}) / ${0.2 + 0.8 * Math.abs(x) / unpack(array).peak})`;
  return element;
}

/** A small array in full, with its leading axes as more rows. */
function grid(array) {
  const { numbers, columns } = unpack(array);
  const row = index => make("tr", {}, numbers.slice(index * columns, (index + 1) * columns).map(x => cell(array, x)));
  return make("table", {}, range(numbers.length / columns).map(row));
}

/** One plane of the sample, with its indices in the whole array. */
function table(array, plane) {
  const { numbers, rows, columns } = unpack(array);
  const heading = (index, axis) => make("th", {}, index * (array.strides?.at(axis) ?? 1));
  const row = index => {
    const start = (plane * rows + index) * columns;
    const cells = numbers.slice(start, start + columns).map(x => cell(array, x));
    return make("tr", {}, array.shape.length > 1 ? heading(index, -2) : make("th"), cells);
  };
  return make("table", {}, make("tr", {}, make("th"), range(columns).map(index => heading(index, -1))), range(rows).map(row));
}

function numbersOnRequest(array) {
  const { counts, planes } = unpack(array), scroller = make("div", { className: "scroller", tabIndex: 0 });
  const options = () => range(planes).map(plane => make("option", {}, `[${indexOfPlane(counts, plane).join(", ")}]`));
  const chooser = make("select", { ariaLabel: "Leading indices", hidden: array.shape.length < 3 });
  chooser.onchange = () => scroller.replaceChildren(table(array, chooser.selectedIndex));
  const ontoggle = () => {
    if (!chooser.length) chooser.append(...options());
    chooser.onchange();
  };
  return make("details", { ontoggle }, make("summary", {}, "Numbers"), chooser, scroller);
}

/** White for 0; blue (or orange, for a gradient) above it, and violet below. Grey is -inf, as in a mask; red is NaN or inf. */
function colour(array, x) {
  if (x === -Infinity) return [70, 70, 70];
  if (!Number.isFinite(x)) return [215, 25, 28];
  const full = x < 0 ? [110, 50, 150] : array.gradient ? [215, 110, 0] : [15, 90, 175];
  const strength = Math.sqrt(Math.abs(x) / unpack(array).peak);
  return full.map(channel => 255 + (channel - 255) * strength);
}

/** The planes of an array side by side. An image's three, or those of a filter that reads one, are its colours. */
function heatMap(array) {
  const { numbers, counts, planes, low, high } = unpack(array);
  let { rows, columns } = unpack(array);
  const pictorial = ["image", "filters"].includes(array.look) && !array.gradient;
  const channels = pictorial && array.shape.at(-3) === 3 && counts.at(-3) === 3 ? 3 : 1;
  const asPicture = channels === 3 || (pictorial && array.look === "image");
  if (array.shape.length === 1 && columns > 128) [rows, columns] = [Math.ceil(columns / 128), 128];
  const tiles = planes / channels, gap = tiles > 1 && rows * columns > 1 ? 1 : 0;
  const inRow = counts.length > 3 && channels === 1 && counts.at(-3) <= 8 && tiles > counts.at(-3) && tiles <= 64;
  const across = inRow ? counts.at(-3) : Math.min(tiles, Math.ceil(Math.sqrt(tiles * rows / columns)));
  const [width, height] = [across * (columns + gap) - gap, Math.ceil(tiles / across) * (rows + gap) - gap];
  const image = new ImageData(width, height), area = rows * columns;
  for (let index = 0; index < numbers.length / channels; index++) {
    const tile = Math.floor(index / area), within = index % area;
    const x = (tile % across) * (columns + gap) + (within % columns);
    const y = Math.floor(tile / across) * (rows + gap) + Math.floor(within / columns);
    const at = channel => numbers[(tile * channels + (channel % channels)) * area + within];
    const pixel = asPicture ? range(3).map(channel => 255 * (at(channel) - low) / (high - low || 1)) : colour(array, at(0));
    image.data.set([...pixel, 255], 4 * (y * width + x));
  }
  const canvas = make("canvas", { width, height, role: "img", ariaLabel: `Heat map: ${array.look}` });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const scale = Math.min(210 / width, 210 / height, 24);
  Object.assign(canvas.style, { width: `${Math.max(width * scale, 12)}px`, height: `${Math.max(height * scale, 12)}px` });
  const key = asPicture ? (channels === 3 ? "as RGB" : "in grey") : low < 0 ? "violet is below 0" : "white is 0";
  const look = { attention: "attention, a row for each query", matrix: "" }[array.look] ?? array.look;
  return [canvas, remark([look, key, describeSample(array)].filter(Boolean).join("; "))];
}

function describeSample({ shape, counts, strides }) {
  if (!counts) return "";
  const slice = (count, axis) => strides[axis] > 1 ? `::${strides[axis]}` : count < shape[axis] ? `:${count}` : ":";
  return `shows [${counts.map(slice).join(", ")}]`;
}

function histogram(array) {
  let found = array.histogram;
  const { finite, low, high } = unpack(array);
  if (!array.counts && high > low) {
    found = { low, high, counts: Array(24).fill(0), of: product(array.shape) };
    for (const x of finite) found.counts[Math.min(23, Math.floor(24 * (x - low) / (high - low)))]++;
  }
  if (!found) return [];
  const tallest = Math.max(...found.counts);
  const bars = found.counts.map(count => make("div", { style: `height: ${count && Math.max(3, 100 * count / tallest)}%` }));
  const sampled = found.of < product(array.shape) ? `${found.of.toLocaleString("en")} at random` : "";
  const ends = [number(found.low), sampled, number(found.high)].map(text => make("span", {}, text));
  return [make("div", { className: "histogram", role: "img", ariaLabel: "Histogram" }, bars), make("div", { className: "ends remark" }, ends)];
}

const summaryOf = array => array.summary + (array.verdict ? `: ${array.verdict}` : "");

/** All that there is to see of an array. */
function figure(name, array) {
  const shape = array.shape?.length ? ` (${array.shape.join(", ")}${array.shape.length === 1 ? "," : ""})` : "";
  const caption = make("figcaption", {}, make("b", {}, name), make("small", {}, shape));
  const element = make("figure", { className: array.gradient ? "gradient" : "" }, caption);
  if (!array.bytes) {
    element.append(remark(array.summary));
    return element;
  }
  const { numbers, columns } = unpack(array);
  if (!array.counts && numbers.length <= 64 && columns <= 10 && numbers.length / columns <= 16) {
    element.append(grid(array), ...(numbers.length > 16 ? histogram(array) : []));
  } else {
    element.append(make("div", {}, summaryOf(array)), ...heatMap(array), ...histogram(array), numbersOnRequest(array));
  }
  return element;
}
