// Draws a graph with its nodes coloured by class. Where they lie depends on the edges alone.

// Okabe and Ito's, which colour-blind readers can tell apart.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000"];
const ROUNDS = 150;
// The number of other nodes that repel a node in each round. It is fixed, so that large graphs take linear time.
const RIVALS = 40;

export const colourOf = (own) => COLOURS[own] ?? `hsl(${own * 137.5} 60% 45%)`;

// After Fruchterman and Reingold: edges pull, nodes push, and the steps shrink.
function layOut(nodes, edges) {
  const places = Array.from({ length: nodes }, () => [Math.random() - 0.5, Math.random() - 0.5]);
  for (let round = 0; round < ROUNDS; round++) {
    const forces = places.map(([x, y]) => [-x, -y]);
    const act = (node, other, strength) => {
      const gap = [0, 1].map((axis) => places[other][axis] - places[node][axis]);
      const pull = strength(Math.hypot(...gap) + 1e-3);
      gap.forEach((part, axis) => (forces[node][axis] += part * pull));
    };
    for (let at = 0; at < edges.length; at += 2) {
      act(edges[at], edges[at + 1], (distance) => 1 / (0.3 + distance));
      act(edges[at + 1], edges[at], (distance) => 1 / (0.3 + distance));
    }
    for (let turn = 0; turn < nodes * RIVALS; turn++) {
      act(turn % nodes, Math.floor(Math.random() * nodes), (distance) => -6 / RIVALS / distance ** 2);
    }
    const step = 0.1 * (1 - round / ROUNDS);
    forces.forEach((force, node) => force.forEach((part, axis) => (places[node][axis] += (step * part) / (Math.hypot(...force) + 1))));
  }
  return places;
}

export function draw(canvas, classes, edges) {
  const [context, places] = [canvas.getContext("2d"), layOut(classes.length, edges)];
  [canvas.width, canvas.height].forEach((size, axis) => {
    const [low, high] = [Math.min, Math.max].map((pick) => places.reduce((best, place) => pick(best, place[axis]), 0));
    places.forEach((place) => (place[axis] = size * (0.03 + (0.94 * (place[axis] - low)) / (high - low || 1))));
  });
  context.strokeStyle = "#0002";
  context.beginPath();
  for (let at = 0; at < edges.length; at += 2) {
    context.moveTo(...places[edges[at]]);
    context.lineTo(...places[edges[at + 1]]);
  }
  context.stroke();
  classes.forEach((own, node) => {
    context.fillStyle = colourOf(own);
    context.beginPath();
    context.arc(...places[node], Math.max(2, Math.min(9, 200 / Math.sqrt(classes.length))), 0, 2 * Math.PI);
    context.fill();
  });
}
