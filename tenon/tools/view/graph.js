// Draws the part of a layout that is in view, and handles panning, zooming and clicks.

const INK = "#1f2933";
const SELECTED = "#1d5fbf";
const MATCHED = "#0a9150";
const FILLS = { input: "#dcebfb", output: "#dcebfb", control: "#ebe2fa", minor: "#eceff2", op: "#fff", kernel: "#fff" };
const ZOOM = { least: 0.01, most: 4, text: 0.3 };

// From pale yellow to red, light enough throughout for dark text.
function heat(fraction) {
  return `hsl(${52 - 44 * fraction} 96% ${95 - 29 * fraction}%)`;
}

function duration(seconds) {
  return seconds >= 1e-3 ? `${(seconds * 1e3).toFixed(2)} ms` : `${(seconds * 1e6).toFixed(1)} µs`;
}

// A cleared context whose unit is a CSS pixel.
function blank(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

// Keeps the start of a text, or its end, which is where the names of nodes differ.
function shorten(context, text, width, keepEnd) {
  const cut = (length) => (keepEnd ? `…${text.slice(-length)}` : `${text.slice(0, length)}…`);
  let length = Math.min(text.length, 60);
  if (length === text.length && context.measureText(text).width <= width) return text;
  while (length > 1 && context.measureText(cut(length)).width > width) length -= 1;
  return cut(length);
}

class GraphView {
  constructor(canvas, onSelect, onZoom) {
    Object.assign(this, { canvas, onSelect, onZoom, x: 0, y: 0, scale: 1, selected: null });
    this.related = new Set();
    this.matches = new Set();
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.drag(event));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    new ResizeObserver(() => this.redraw()).observe(canvas);
  }

  fittingScale() {
    const { clientWidth, clientHeight } = this.canvas;
    const scale = Math.min((clientWidth - 40) / this.layout.width, (clientHeight - 56) / this.layout.height, 1.2);
    return Math.max(scale, ZOOM.least);
  }

  // All of the graph if its text can then be read, and else its start.
  show(layout) {
    this.layout = layout;
    if (this.fittingScale() >= 0.45) this.fit();
    else this.moveTo(24, 30, 0.7);
  }

  fit() {
    this.centre({ x: this.layout.width / 2, y: this.layout.height / 2 }, this.fittingScale());
  }

  reveal(box) {
    this.centre(this.layout.places.get(box), Math.max(this.scale, 0.9));
  }

  centre({ x, y }, scale) {
    this.moveTo(this.canvas.clientWidth / 2 - x * scale, this.canvas.clientHeight / 2 - y * scale, scale);
  }

  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const scale = Math.min(Math.max(this.scale * factor, ZOOM.least), ZOOM.most);
    this.moveTo(x - ((x - this.x) * scale) / this.scale, y - ((y - this.y) * scale) / this.scale, scale);
  }

  moveTo(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.onZoom(scale);
    this.redraw();
  }

  wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    this.zoom(Math.exp(-pixels / 500), event.offsetX, event.offsetY);
  }

  press(event) {
    this.canvas.setPointerCapture(event.pointerId);
    this.grip = { x: event.offsetX, y: event.offsetY, left: this.x, top: this.y, moved: false };
  }

  drag(event) {
    if (!this.grip) return;
    const [dx, dy] = [event.offsetX - this.grip.x, event.offsetY - this.grip.y];
    this.grip.moved ||= Math.hypot(dx, dy) > 3;
    if (this.grip.moved) this.moveTo(this.grip.left + dx, this.grip.top + dy, this.scale);
  }

  release(event) {
    if (this.grip && !this.grip.moved) {
      const [x, y] = [(event.offsetX - this.x) / this.scale, (event.offsetY - this.y) / this.scale];
      const isHit = ([, place]) => Math.abs(place.x - x) < BOX.width / 2 && Math.abs(place.y - y) < BOX.height / 2;
      this.onSelect([...this.layout.places].find(isHit)?.[0] ?? null);
    }
    this.grip = null;
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.draw();
    });
  }

  draw() {
    const context = blank(this.canvas);
    context.translate(this.x, this.y);
    context.scale(this.scale, this.scale);
    const [left, top] = [-this.x / this.scale - BOX.width, -this.y / this.scale - BOX.height];
    const right = left + this.canvas.clientWidth / this.scale + 2 * BOX.width;
    const bottom = top + this.canvas.clientHeight / this.scale + 2 * BOX.height;
    for (const arrow of this.layout.arrows) {
      const { bounds } = arrow;
      if (bounds.right > left && bounds.left < right && bounds.bottom > top && bounds.top < bottom) {
        this.drawArrow(context, arrow);
      }
    }
    for (const [box, { x, y }] of this.layout.places) {
      if (x > left && x < right && y > top && y < bottom) this.drawBox(context, box, x, y);
    }
  }

  drawArrow(context, { from, to, points, far }) {
    const lit = from === this.selected || to === this.selected;
    const end = points.at(-1);
    context.strokeStyle = context.fillStyle = lit ? SELECTED : "#8b98a7";
    context.lineWidth = lit ? 2.4 : 1.3;
    context.beginPath();
    if (far && !lit) {
      for (const { x, y } of [points[1], points.at(-2)]) context.rect(x - 3, y - 3, 6, 6);
      context.fill();
      return;
    }
    context.moveTo(points[0].x, points[0].y);
    for (let index = 1; index < points.length - 1; index++) {
      const [before, bend, after] = points.slice(index - 1, index + 2);
      const [entry, exit] = [nearBend(bend, before), nearBend(bend, after)];
      context.lineTo(entry.x, entry.y);
      context.quadraticCurveTo(bend.x, bend.y, exit.x, exit.y);
    }
    context.lineTo(end.x, end.y);
    context.stroke();
    context.beginPath();
    context.moveTo(end.x, end.y);
    context.lineTo(end.x - 4, end.y - 7);
    context.lineTo(end.x + 4, end.y - 7);
    context.fill();
  }

  drawBox(context, box, x, y) {
    const [left, top] = [x - BOX.width / 2, y - BOX.height / 2];
    const marked = box === this.selected || this.related.has(box) ? SELECTED : this.matches.has(box) ? MATCHED : null;
    context.beginPath();
    context.roundRect(left, top, BOX.width, BOX.height, box.kind === "input" || box.kind === "output" ? 16 : 5);
    context.fillStyle = box.heat === null ? FILLS[box.kind] : heat(box.heat);
    context.fill();
    context.strokeStyle = marked ?? (box.kind === "kernel" ? "#616e7c" : "#a5b0bc");
    context.lineWidth = marked ? Math.max(3, 2 / this.scale) : 1;
    context.setLineDash(box.region && !marked ? [5, 3] : []);
    context.stroke();
    context.setLineDash([]);
    if (this.scale < ZOOM.text) return;

    const write = (text, font, colour, baseline, width, keepEnd) => {
      Object.assign(context, { font: `${font} system-ui, sans-serif`, fillStyle: colour, textAlign: "left" });
      context.fillText(shorten(context, text, width, keepEnd), left + 9, top + baseline);
    };
    const room = BOX.width - 18;
    const time = box.seconds === null ? "" : duration(box.seconds);
    write(box.title, "600 13px", INK, 17, room, false);
    write(box.names[0] ?? "", "11px", "#3e4c59", 31, room, true);
    write(box.brief, "11px", INK, 45, time ? room - 54 : room, false);
    context.textAlign = "right";
    context.fillText(time, left + BOX.width - 9, top + 45);
  }
}

function nearBend(bend, toward) {
  const part = Math.min(0.5, 12 / Math.hypot(toward.x - bend.x, toward.y - bend.y));
  return { x: bend.x + (toward.x - bend.x) * part, y: bend.y + (toward.y - bend.y) * part };
}
