// Panning and zooming, by mouse, touch and keys.

const READABLE = 0.85; // the smallest scale at which the page itself shows a box
const MARGIN = 16;

class Camera {
  constructor(window, canvas) {
    Object.assign(this, { window, canvas, x: 0, y: 0, scale: 1, size: [1, 1], pointers: new Map(), dragged: 0 });
    window.addEventListener("pointerdown", event => {
      if (event.isPrimary) this.pointers.clear();
      this.pointers.set(event.pointerId, this.pointOf(event));
      this.dragged = 0;
    });
    addEventListener("pointermove", event => this.follow(event));
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, event => this.pointers.delete(event.pointerId));
    window.addEventListener("wheel", event => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), this.pointOf(event));
    }, { passive: false });
    // The end of a drag is no click. A click from the keyboard has a `detail` of 0.
    window.addEventListener("click", event => this.dragged > 6 && event.detail && event.stopPropagation(), true);
  }

  get room() {
    return [this.window.clientWidth, this.window.clientHeight];
  }

  pointOf(event) {
    const { left, top } = this.window.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  /** One finger drags. Two drag by half each, and zoom as they part. */
  follow(event) {
    const before = this.pointers.get(event.pointerId), now = this.pointOf(event);
    if (!before) return;
    const other = [...this.pointers].find(([id]) => id !== event.pointerId)?.[1];
    const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    this.pointers.set(event.pointerId, now);
    this.dragged += distance(before, now);
    this.x += (now[0] - before[0]) / this.pointers.size;
    this.y += (now[1] - before[1]) / this.pointers.size;
    if (other) this.zoom(distance(now, other) / (distance(before, other) || 1), now.map((x, axis) => (x + other[axis]) / 2));
    this.apply();
  }

  zoom(factor, [x, y] = this.room.map(length => length / 2)) {
    const scale = Math.min(4, Math.max(0.02, this.scale * factor));
    this.x = x - (x - this.x) * scale / this.scale;
    this.y = y - (y - this.y) * scale / this.scale;
    this.scale = scale;
    this.apply();
  }

  /** The whole view, or, if that would be smaller than `least`, its beginning. */
  fit(least = 0) {
    const fitting = this.size.map((length, axis) => (this.room[axis] - 2 * MARGIN) / length);
    this.scale = Math.max(least, Math.min(1.15, ...fitting));
    [this.x, this.y] = this.size.map((length, axis) => Math.max(MARGIN, (this.room[axis] - length * this.scale) / 2));
    this.apply();
  }

  /** Move as little as possible, so that a box is in sight and readable; and a second one too, if both fit. */
  reveal(box, second = box) {
    const most = Math.min(...[0, 1].map(axis => (this.room[axis] - 2 * MARGIN) / box[axis + 2]));
    this.zoom(Math.min(most, Math.max(this.scale, READABLE)) / this.scale);
    for (const [left, top, width, height] of [second, box]) {
      this.x = this.within(this.x, left, width, this.room[0]);
      this.y = this.within(this.y, top, height, this.room[1]);
    }
    this.apply();
  }

  within(offset, start, length, room) {
    const spare = Math.min(60, (room - length * this.scale) / 2);
    return Math.min(Math.max(offset, spare - start * this.scale), room - spare - (start + length) * this.scale);
  }

  apply() {
    this.canvas.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
  }
}
