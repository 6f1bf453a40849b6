// Runs the model on the graph, and shows each node's class.

import init, { Graph, Session } from "./wgnn.js";
import { colourOf, draw } from "./drawing.js";

const [form, status, legend, canvas] = ["form", "#status", "#legend", "canvas"].map((name) => document.querySelector(name));
let seed = 0;

function classesOf({ rows, columns, values }) {
  return Array.from({ length: rows }, (_, row) => {
    const scores = values.subarray(row * columns, (row + 1) * columns);
    return scores.reduce((best, score, column) => (score > scores[best] ? column : best), 0);
  });
}

function showLegend(classes) {
  const counts = [];
  classes.forEach((own) => (counts[own] = (counts[own] ?? 0) + 1));
  counts.forEach((count, own) => {
    const [entry, dot] = ["span", "b"].map((name) => document.createElement(name));
    dot.textContent = "● ";
    dot.style.color = colourOf(own);
    entry.append(dot, `class ${own}: ${count}`);
    legend.append(entry, " ");
  });
}

async function run() {
  await init();
  const [model] = form.model.files, [file] = form.graph.files;
  const bytes = await (model ?? (await fetch("demo.safetensors"))).arrayBuffer();
  const graph = file
    ? Graph.fromBytes(await file.arrayBuffer())
    : Graph.generate(`planted:nodes=400,edges=3200,classes=4,features=16,seed=${++seed}`);
  let session;
  try {
    session = await Session.open(bytes, { device: form.device.value });
    // The first run compiles.
    await session.run(graph);
    const start = performance.now();
    const output = await session.run(graph);
    const milliseconds = (performance.now() - start).toFixed(1);
    if (output.rows !== graph.numNodes) {
      throw new Error(`expected a row for each of ${graph.numNodes} nodes, and the model gives ${output.rows}`);
    }
    const classes = classesOf(output);
    showLegend(classes);
    draw(canvas, classes, graph.edges());
    return `${graph.numNodes} nodes in ${milliseconds} ms, on ${session.device}`;
  } finally {
    session?.free();
    graph.free();
  }
}

async function refresh(event) {
  event?.preventDefault();
  [status.textContent, status.className, form.inert] = ["Running…", "", true];
  legend.replaceChildren();
  canvas.getContext("2d").reset();
  try {
    [status.textContent, status.className] = [await run(), "done"];
  } catch (error) {
    [status.textContent, status.className] = [error.message + (error.kind === "NoAdapter" ? "; choose the CPU" : ""), "failed"];
  }
  form.inert = false;
}

form.addEventListener("submit", refresh);
form.addEventListener("change", refresh);
refresh();
