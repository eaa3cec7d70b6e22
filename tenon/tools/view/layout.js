// Places boxes. A network is far taller than a screen, and dagre's time grows faster than its graph, so the boxes are
// cut into columns where few arrows cross, and dagre lays out each column alone.

const BOX = { width: 216, height: 52 };
const GUTTER = 56;

// The boxes in the order that they run, but with each that reads nothing moved down to its first reader.
function readingOrder(boxes) {
  const shown = new Set(boxes);
  const isLeaf = (box) => !box.inputs.some((input) => shown.has(input));
  const ordered = new Set();
  for (const box of boxes) {
    if (isLeaf(box) && box.readers.some((reader) => shown.has(reader))) continue;
    for (const input of box.inputs) if (shown.has(input)) ordered.add(input);
    ordered.add(box);
  }
  return [...ordered];
}

function cutIntoColumns(boxes) {
  const length = Math.min(Math.max(Math.round(Math.sqrt(4.2 * boxes.length)), 12), 60);
  const position = new Map(boxes.map((box, index) => [box, index]));
  // crossing[i] counts the values that are made before box i and read by it or later.
  const crossing = new Array(boxes.length + 1).fill(0);
  boxes.forEach((box, index) => {
    const last = box.readers.reduce((most, reader) => Math.max(most, position.get(reader) ?? index), index);
    crossing[index + 1] += 1;
    crossing[last + 1] -= 1;
  });
  for (let index = 1; index < crossing.length; index++) crossing[index] += crossing[index - 1];

  const columns = [];
  for (let start = 0; start < boxes.length; ) {
    let end = boxes.length;
    if (end - start > 1.25 * length) {
      const cost = (cut) => crossing[cut] + Math.abs(cut - start - length) / length;
      end = start + length;
      for (let cut = start + Math.ceil(0.75 * length); cut <= start + 1.25 * length; cut++) {
        if (cost(cut) < cost(end)) end = cut;
      }
    }
    columns.push(boxes.slice(start, end));
    start = end;
  }
  return columns;
}

function layOut(boxes) {
  const layout = { places: new Map(), arrows: [], width: 0, height: 0 };
  cutIntoColumns(readingOrder(boxes)).forEach((column, number) => placeColumn(layout, column, number));
  for (const [to, end] of layout.places) {
    for (const from of to.inputs) {
      const start = layout.places.get(from);
      if (start && start.column !== end.column) layout.arrows.push(arrowBetweenColumns(from, to, start, end));
    }
  }
  layout.width = Math.max(layout.width - GUTTER, 1);
  return layout;
}

function placeColumn(layout, column, number) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: 18, edgesep: 14, ranksep: 22 });
  for (const box of column) graph.setNode(String(box.id), { ...BOX });
  const members = new Set(column);
  const pairs = column.flatMap((to) => to.inputs.filter((from) => members.has(from)).map((from) => [from, to]));
  for (const [from, to] of pairs) graph.setEdge(String(from.id), String(to.id), {});
  dagre.layout(graph);

  const left = layout.width;
  for (const box of column) {
    const { x, y } = graph.node(String(box.id));
    layout.places.set(box, { x: left + x, y, column: number, gutter: left - GUTTER / 2 });
  }
  for (const [from, to] of pairs) {
    const [start, end] = [layout.places.get(from), layout.places.get(to)];
    const bends = graph.edge(String(from.id), String(to.id)).points.slice(1, -1);
    const middle = bends.map(({ x, y }) => ({ x: left + x, y }));
    const entry = port(end, middle.at(-1), -1);
    const points = [port(start, middle[0], 1), ...middle, { x: entry.x, y: entry.y - 10 }, entry];
    layout.arrows.push(arrow(from, to, points, false));
  }
  layout.width += graph.graph().width + GUTTER;
  layout.height = Math.max(layout.height, graph.graph().height);
}

// The point of a box's bottom (side 1) or top (side -1) that is nearest to `toward`.
function port(place, toward, side) {
  const reach = BOX.width / 2 - 16;
  return { x: Math.min(Math.max(toward.x, place.x - reach), place.x + reach), y: place.y + (side * BOX.height) / 2 };
}

function arrowBetweenColumns(from, to, start, end) {
  const [bottom, top] = [start.y + BOX.height / 2, end.y - BOX.height / 2];
  const lane = end.gutter + ((from.id % 5) - 2) * 6;
  const corners = [
    [start.x, bottom], [start.x, bottom + 11], [lane, bottom + 11], [lane, top - 14], [end.x, top - 14], [end.x, top],
  ];
  return arrow(from, to, corners.map(([x, y]) => ({ x, y })), end.column - start.column > 1);
}

// A far arrow would cross whole columns, so only its ends are drawn until one of its boxes is selected.
function arrow(from, to, points, far) {
  const [xs, ys] = [points.map((point) => point.x), points.map((point) => point.y)];
  const bounds = { left: Math.min(...xs), right: Math.max(...xs), top: Math.min(...ys), bottom: Math.max(...ys) };
  return { from, to, points, far, bounds };
}
