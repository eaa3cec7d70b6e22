// Connects the controls, the graph, the arena and the side panel. Names reach the page only as text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const MAX_LISTED = 40;

const kernels = data.graphs.after.filter((box) => box.launched);
const timed = kernels.filter((box) => box.seconds !== null).sort((a, b) => b.seconds - a.seconds);
const totalSeconds = timed.reduce((sum, box) => sum + box.seconds, 0);
const layouts = new Map();
let side = "after";
let found = [];

const graphView = new GraphView(byId("graph"), select, (scale) => {
  byId("fit").textContent = `Fit · ${Math.round(scale * 100)}%`;
});
const arenaView = data.arena && new ArenaView(byId("arena"), byId("arena-note"), data.arena, goToNames);

// A type as it fits in a box: a dim with a long name or formula keeps only its start.
function brief(type) {
  const [, dtype, dims] = type.match(/^(\w*)\[(.*)\]$/s) ?? [];
  if (!dtype) return type;
  const short = (dim) => (dim.length > 5 && !/^\d+$/.test(dim) ? `${dim.replace(/^\W+/, "").slice(0, 3)}…` : dim);
  return `${dtype === "float32" ? "" : dtype}[${dims.split(/, (?![^()]*\))/).map(short).join("×")}]`;
}

function link(boxes) {
  boxes.forEach((box, id) => {
    Object.assign(box, { id, inputs: box.reads.map((read) => boxes[read]), readers: [], heat: null });
    for (const input of box.inputs) input.readers.push(box);
    box.brief = brief(box.types[0] ?? "");
    box.text = [box.title, ...box.names, ...box.types, box.brief].join("\n").toLowerCase();
  });
}

// A node of the imported graph belongs to the slowest kernel that computes it, and takes its colour.
function colourByTime() {
  const kernelOf = new Map();
  for (const box of timed) box.heat = box.seconds / (timed[0].seconds || 1);
  for (const box of [...timed, ...kernels]) {
    for (const name of box.names) if (!kernelOf.has(name)) kernelOf.set(name, box);
  }
  for (const box of data.graphs.before ?? []) {
    box.kernel = box.kind === "op" ? kernelOf.get(box.names[0]) : undefined;
    box.heat = box.kernel?.heat ?? null;
  }
}

function add(parent, tag, text, className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function addList(parent, heading, items, addItem) {
  if (!items.length) return;
  add(parent, "h2", heading);
  for (const item of items.slice(0, MAX_LISTED)) addItem(item);
  if (items.length > MAX_LISTED) add(parent, "p", `and ${items.length - MAX_LISTED} more`, "note");
}

function addLink(parent, box, remark) {
  const button = add(parent, "button", "", "link");
  button.title = box.names.join("\n");
  add(button, "span", box.names[0] ?? box.title);
  add(button, "span", remark);
  button.addEventListener("click", () => goTo(box));
}

function showSummary() {
  const panel = byId("summary");
  const ops = data.graphs.before?.filter((box) => box.kind === "op").length;
  add(panel, "h2", `For ${data.target}`);
  add(panel, "p", `${ops === undefined ? "" : `${ops} ops → `}${kernels.length} kernel calls`);
  add(panel, "p", `${bytes(data.arena_bytes)} of arena${timed.length ? `, ${duration(totalSeconds)} in kernels` : ""}`);
  for (const note of data.notes) add(panel, "p", note, "note");
  byId("legend").hidden = !timed.length;
  byId("ramp").style.background = `linear-gradient(to right, ${[0, 0.25, 0.5, 0.75, 1].map(heat)})`;
  if (timed.length) byId("slowest").textContent = duration(timed[0].seconds);
}

function showDetails(box) {
  const panel = byId("details");
  const lines = (heading, items) => addList(panel, heading, items, (item) => add(panel, "p", item));
  const links = (heading, boxes, remark) => addList(panel, heading, boxes, (each) => addLink(panel, each, remark(each)));
  const share = (each) => `${((100 * each.seconds) / (totalSeconds || 1)).toFixed(1)}%`;
  panel.replaceChildren();
  if (!box) {
    links("Slowest kernels", timed.slice(0, 12), share);
    add(panel, "h2", "Moving around");
    add(panel, "p", "Drag to pan, scroll to zoom, and click a box for its details.", "note");
    return;
  }
  add(panel, "h3", box.title);
  if (box.seconds !== null) add(panel, "p", `${duration(box.seconds)}, ${share(box)} of the time`);
  if (box.region) add(panel, "p", `In the ${box.region}`, "note");
  lines("Model's nodes", box.names);
  lines("Result", box.types);
  lines(box.kind === "kernel" ? "Fused group" : "Attributes", box.details);
  links("Computed in", box.kernel ? [box.kernel] : [], (kernel) => kernel.title.slice(0, 22));
  links("Reads", box.inputs, (input) => input.brief.slice(0, 22));
  links("Read by", box.readers, (reader) => reader.title.slice(0, 22));
}

function select(box) {
  graphView.selected = box;
  graphView.related = new Set(box?.kernel ? data.graphs.before.filter((other) => other.kernel === box.kernel) : []);
  graphView.redraw();
  arenaView?.highlight(box?.names ?? []);
  showDetails(box);
}

function goTo(box) {
  if (!graphView.layout.places.has(box)) {
    byId("minor").checked ||= box.kind === "minor";
    showGraph(data.graphs.after.includes(box) ? "after" : "before");
  }
  select(box);
  graphView.reveal(box);
}

function goToNames(names) {
  const shown = data.graphs[side].filter((box) => graphView.layout.places.has(box));
  const box = shown.find((each) => each.names.includes(names[0]));
  const fallback = shown.find((each) => each.names.some((name) => names.includes(name)));
  if (box ?? fallback) goTo(box ?? fallback);
}

// The selection carries over to the box that computes the same nodes.
function showGraph(name) {
  const names = graphView.selected?.names ?? [];
  const all = byId("minor").checked;
  const key = `${name} ${all}`;
  side = name;
  if (!layouts.has(key)) layouts.set(key, layOut(data.graphs[name].filter((box) => all || box.kind !== "minor")));
  for (const id of ["before", "after"]) byId(id).setAttribute("aria-pressed", id === name);
  graphView.show(layouts.get(key));
  select(null);
  findMatches();
  goToNames(names);
}

function findMatches() {
  const query = byId("search").value.trim().toLowerCase();
  found = query ? [...graphView.layout.places.keys()].filter((box) => box.text.includes(query)) : [];
  graphView.matches = new Set(found);
  graphView.redraw();
  byId("found").textContent = query ? `${found.length} found` : "";
}

function goToMatch(index) {
  if (!found.length) return;
  const position = (index + found.length) % found.length;
  goTo(found[position]);
  byId("found").textContent = `${position + 1} of ${found.length}`;
}

byId("search").addEventListener("input", () => {
  findMatches();
  goToMatch(0);
});
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") goToMatch(found.indexOf(graphView.selected) + (event.shiftKey ? -1 : 1));
});
byId("minor").addEventListener("change", () => showGraph(side));
byId("before").addEventListener("click", () => showGraph("before"));
byId("after").addEventListener("click", () => showGraph("after"));
byId("zoom-in").addEventListener("click", () => graphView.zoom(1.4));
byId("zoom-out").addEventListener("click", () => graphView.zoom(1 / 1.4));
byId("fit").addEventListener("click", () => graphView.fit());

document.title = `${data.name} · Tenon`;
byId("name").textContent = data.name;
byId("before").hidden = !data.graphs.before;
byId("memory").hidden = !data.arena;
Object.values(data.graphs).forEach(link);
colourByTime();
showSummary();
showGraph("after");
