// The arena over time: kernel calls from left to right, and addresses from bottom to top.

function bytes(count) {
  const [unit, scale] = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, least]) => count >= least) ?? [];
  return unit ? `${(count / scale).toFixed(1)} ${unit}` : `${count} B`;
}

class ArenaView {
  constructor(canvas, note, arena, onSelect) {
    Object.assign(this, { canvas, arena, names: new Set() });
    const caption = `${bytes(arena.size)} from bottom to top, over ${arena.calls} kernel calls. Each block is a buffer.`;
    const describe = (buffer) => `${buffer.names[0] ?? "buffer"}: ${buffer.type}, ${bytes(buffer.size)}`;
    note.textContent = caption;
    canvas.addEventListener("pointermove", (event) => {
      const buffer = this.bufferAt(event);
      note.textContent = buffer ? describe(buffer) : caption;
    });
    canvas.addEventListener("pointerleave", () => (note.textContent = caption));
    canvas.addEventListener("click", (event) => onSelect(this.bufferAt(event)?.names ?? []));
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  rectangle({ first, last, offset, size }) {
    const perCall = this.canvas.clientWidth / Math.max(this.arena.calls, 1);
    const perByte = this.canvas.clientHeight / Math.max(this.arena.size, 1);
    const height = Math.max(size * perByte, 1);
    return [first * perCall, this.canvas.clientHeight - offset * perByte - height, (last - first + 1) * perCall, height];
  }

  bufferAt({ offsetX, offsetY }) {
    return this.arena.buffers.find((buffer) => {
      const [x, y, width, height] = this.rectangle(buffer);
      return offsetX >= x && offsetX <= x + width && offsetY >= y && offsetY <= y + height;
    });
  }

  highlight(names) {
    this.names = new Set(names);
    this.draw();
  }

  draw() {
    const context = blank(this.canvas);
    context.fillStyle = "#f1f3f6";
    context.fillRect(0, 0, this.canvas.clientWidth, this.canvas.clientHeight);
    context.strokeStyle = "#fff";
    for (const buffer of this.arena.buffers) {
      const [x, y, width, height] = this.rectangle(buffer);
      context.fillStyle = buffer.names.some((name) => this.names.has(name)) ? SELECTED : "#8fb4dd";
      context.fillRect(x, y, width, height);
      if (width > 3 && height > 3) context.strokeRect(x, y, width, height);
    }
  }
}
