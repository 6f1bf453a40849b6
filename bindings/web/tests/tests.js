// The package and its page, in a real browser. Each outcome is posted to the server that `browser.py` runs.

import init, { adapters, Graph, Model, Session } from "../package/wgnn.js";

const report = (outcome) => fetch("/report", { method: "POST", body: JSON.stringify(outcome) });
const file = async (path) => (await fetch(`/fixtures/${path}`)).arrayBuffer();
const open = async (name, options) => Session.open(await file(`models/${name}.safetensors`), options);

function expect(condition, message) {
  if (!condition) throw new Error(message);
}

async function expectFailure(call, kind, part) {
  const error = await (async () => call())().then(() => new Error("it succeeded"), (error) => error);
  expect(error.kind === kind && error.message.includes(part), `expected ${kind} with "${part}", found ${error.kind}: ${error}`);
}

// As everywhere: of each row's largest expected magnitude, or of 1 if that is more.
function expectClose(actual, expected, tolerance, context) {
  expect(actual.values.length === expected.length && expected.length > 0, `${context}: it has ${actual.values.length} values`);
  for (let first = 0; first < expected.length; first += actual.columns) {
    const row = expected.subarray(first, first + actual.columns);
    const allowed = tolerance * row.reduce((scale, value) => Math.max(scale, Math.abs(value)), 1);
    const at = row.findIndex((value, column) => !(Math.abs(actual.values[first + column] - value) <= allowed));
    if (at >= 0) throw new Error(`${context}: ${actual.values[first + at]} is not ${row[at]}`);
  }
}

// wgnn keeps its devices to itself, so a test catches them as they are made.
const devices = [];
const requestDevice = GPUAdapter.prototype.requestDevice;
GPUAdapter.prototype.requestDevice = async function (descriptor) {
  devices.push(await requestDevice.call(this, descriptor));
  return devices.at(-1);
};

// The sources of the shaders that are compiled.
const compiled = [];
const createShaderModule = GPUDevice.prototype.createShaderModule;
GPUDevice.prototype.createShaderModule = function (descriptor) {
  compiled.push(descriptor.code);
  return createShaderModule.call(this, descriptor);
};

// A software adapter gets the configurations that won on others of its class, where threads seldom share a row. While
// `work` runs, the adapter says that it is hardware, and so gets those of a GPU.
async function asHardware(work) {
  const real = Object.getOwnPropertyDescriptor(GPUAdapterInfo.prototype, "isFallbackAdapter");
  Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { ...real, get: () => false });
  await work().finally(() => Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", real));
}

// Returns the file of a model that has no weights.
function modelOf(layers) {
  const header = new TextEncoder().encode(JSON.stringify({ __metadata__: { "wgnn.model": JSON.stringify({ format: 1, layers }) } }));
  return new Uint8Array([...new Uint8Array(BigUint64Array.of(BigInt(header.length)).buffer), ...header]);
}

function springsGraph(model) {
  const graph = model.newGraph(3);
  graph.setEdges("links", [0, 1], [1, 2]);
  Object.entries({ x: Array.from({ length: 12 }, (_, at) => Math.sin(at)), w: [0.5, 2], kind: [0, 4, 2], u: [1, 2] })
    .forEach(([name, values]) => graph.setField(name, values, model.inputs.find((input) => input.name === name).width));
  return graph;
}

const TESTS = {
  async "every fixture gives PyG's answer and the reference's"() {
    const names = await (await fetch("/fixtures.json")).json();
    const [plain, typed] = [Graph.fromBytes(await file("graph.npz")), Graph.fromBytes(await file("typed.npz"))];
    for (const name of names) {
      const [graph, npy] = [name.startsWith("typed") ? typed : plain, await file(`models/${name}.npy`)];
      const answers = [new Float32Array(npy.slice(10 + new DataView(npy).getUint16(8, true)))];
      for (const device of ["reference", "cpu", "gpu"]) {
        const session = await open(name, { device });
        const output = await session.run(graph);
        expect(session.device.includes("webgpu") === (device === "gpu"), `${device} is ${session.device}`);
        answers.forEach((answer) => expectClose(output, answer, 1e-4, `${name} on ${device}`));
        answers[1] ??= output.values;
        session.free();
      }
    }
    return `${names.length} models`;
  },

  async "overlapping calls on changing graphs take turns, in half precision too"() {
    const graphs = ["star:nodes=3000", "grid:nodes=9", "grid:nodes=270000"].map((shape) => Graph.generate(`${shape},features=6`));
    const cpu = await open("gcn", { device: "cpu" });
    for (const [precision, tolerance] of [["f32", 1e-4], ["f16", 1e-2]]) {
      const session = await open("gcn", { device: "gpu", precision });
      const outputs = await Promise.all(graphs.map((graph) => session.run(graph)));
      for (const [at, graph] of graphs.entries()) {
        expectClose(outputs[at], (await cpu.run(graph)).values, tolerance, `graph ${at} in ${precision}`);
      }
    }
  },

  async "graphs are built from arrays, and mistakes are named"() {
    const graph = new Graph(3, [0, 1], new Uint32Array([1, 2]));
    const session = await open("mean-pool", { device: "gpu" });
    await expectFailure(() => session.run(graph), "Input", "lacks the input `x`");
    graph.setField("x", Array(18).fill(0.5), 6);
    graph.setBatch([0, 1, 1]);
    await session.specialize(graph);
    expect((await session.runAll(graph))[0].rows === 2 && graph.edges().join() === "0,1,1,2", "a batch of two");
    const typed = Graph.typed({ a: 1, b: 2 });
    typed.addEdges("edge_index.a.to.b", [0], [1]);
    for (const [call, part] of [
      [() => new Graph(3, [0], [-1]), "targets: expected a whole number"],
      [() => new Graph(3, [0.5], [1]), "found 0.5"],
      [() => new Graph(3, [0, 1], [1]), "one for each source"],
      [() => new Graph(3, [[0, 1]], [1]), "flat array"],
      [() => new Graph(2 ** 31, [], []), "nodes"],
      [() => graph.setField("x", [1, 2, 3], 2), "do not make rows"],
      [() => graph.setField("x", [1, NaN, 3], 1), "NaN"],
      [() => typed.addEdges("edge_index.b.to.a", [0], [1]), "node 1"],
      [() => Graph.fromBytes("graph.npz"), "Uint8Array"],
      [() => Session.open(new Uint8Array(3)), ""],
      [() => open("gcn", { devcie: "gpu" }), "`devcie` is unknown"],
    ]) {
      await expectFailure(call, "Input", part);
    }
  },

  async "a model describes itself, and its graph's edges change"() {
    const bytes = await file("springs.safetensors");
    const [model, [adapter]] = [new Model(bytes), await adapters()];
    expect(model.inputs.map((input) => input.name).join() === "x,links,w,kind,batch,u", JSON.stringify(model.inputs));
    const [session, graph] = [await Session.open(bytes, { device: adapter.id }), springsGraph(model)];
    expect(session.outputs.map((own) => `${own.name} ${own.rows}`).join() === "classes nodes,stress edges,energy graphs", "outputs");
    const before = await session.runAll(graph);
    graph.appendEdges("links", [2], [0], { w: [3] });
    expect((await session.runAll(graph))[1].rows === 3 && graph.numEdges === 3, "an edge was added");
    graph.removeEdges("links", [2], [0]);
    expectClose((await session.runAll(Graph.fromBytes(graph.toBytes())))[1], before[1].values, 0, "after removing it");
    await expectFailure(() => session.runAll(model.newGraph(3)), "Input", "`x` (a row per node, 4 wide), `links`");
    await expectFailure(() => graph.setField("weights", [1, 2], 1), "Input", "its inputs are");
    await expectFailure(() => Session.open(bytes, { device: "webgpu-old-card@0" }), "NoAdapter", adapter.id);
  },

  async "kernels use subgroups where the device has them"() {
    const request = async (requiredFeatures) => (await navigator.gpu.requestAdapter()).requestDevice({ requiredFeatures });
    const [offered, [adapter]] = [await navigator.gpu.requestAdapter(), await adapters()];
    const has = offered.features.has("subgroups") && navigator.gpu.wgslLanguageFeatures.has("subgroup_id");
    expect(adapter.subgroups === has, `adapters() says ${adapter.subgroups}`);
    const choices = { "wgnn's device": ["gpu", has], "a page's without them": [await request([]), false] };
    if (has) choices["a page's with them"] = [await request(["subgroups"]), true];

    // The fixtures' rows are so narrow that one thread takes each. These go to teams within a subgroup, and beyond one.
    const counts = {};
    await asHardware(async () => {
      for (const width of [40, 600]) {
        const model = modelOf([
          { type: "LayerNorm", name: "z", normalized_shape: width, elementwise_affine: false },
          { type: "Gather", name: "j", side: "source" },
          { type: "Gather", name: "i", side: "target", inputs: ["z"] },
          { type: "Mul", inputs: ["i", "j"] },
          { type: "ReduceColumns", reduce: "mean" },
          { type: "EdgeSoftmax" },
        ]);
        const graph = Graph.generate(`uniform:nodes=50,edges=1200,features=${width}`);
        const expected = await (await Session.open(model, { device: "reference" })).run(graph);
        for (const [name, [device, uses]] of Object.entries(choices)) {
          const [session, earlier] = [await Session.open(model, { device }), compiled.length];
          expectClose(await session.run(graph), expected.values, 1e-5, `${width} wide on ${name}`);
          const used = compiled.slice(earlier).filter((code) => code.includes("subgroupShuffle")).length;
          expect(used > 0 === uses, `${width} wide on ${name}: ${used} shaders have subgroup operations`);
          counts[name] = (counts[name] ?? 0) + used;
          session.free();
        }
      }
    });
    return `shaders with subgroup operations: ${JSON.stringify(counts)}`;
  },

  async "buffers of the page's own device go in and come out"() {
    const [bytes, device] = [await file("springs.safetensors"), await (await navigator.gpu.requestAdapter()).requestDevice()];
    const [session, cpu] = [await Session.open(bytes, { device }), await Session.open(bytes, { device: "cpu" })];
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST | GPUBufferUsage.COPY_SRC;
    const [graph, vertices] = [springsGraph(session.model), device.createBuffer({ size: 3 * 32, usage })];
    const read = async (buffer) => {
      const copy = device.createBuffer({ size: buffer.size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
      const encoder = device.createCommandEncoder();
      encoder.copyBufferToBuffer(buffer, 0, copy, 0, buffer.size);
      device.queue.submit([encoder.finish()]);
      await copy.mapAsync(GPUMapMode.READ);
      return new Float32Array(copy.getMappedRange());
    };
    device.pushErrorScope("validation");
    device.queue.writeBuffer(vertices, 0, new Float32Array(24).fill(0.25));
    const inputs = { x: { buffer: vertices, stride: 32 } };
    const all = session.runOnBuffers(graph, inputs);
    const one = session.runOnBuffers(graph, inputs, { classes: { buffer: vertices, offset: 16, stride: 32 } });
    // These are submitted before either run has reported.
    const [stress, written] = await Promise.all([read(all.outputs[1].buffer), read(vertices), all.done, one.done]);
    graph.setField("x", Array(12).fill(0.25), 4);
    const expected = await cpu.runAll(graph);
    expectClose({ ...all.outputs[1], values: stress }, expected[1].values, 1e-4, "a new buffer");
    expectClose({ columns: 3, values: written.filter((_, at) => at % 8 >= 4 && at % 8 < 7) }, expected[0].values, 1e-4, "in place");
    expectClose((await session.runAll(graph))[2], expected[2].values, 1e-4, "to the host");
    expect(written[7] === 0.25 && (await device.popErrorScope()) === null, "the page's own values, or its error scope");

    device.queue.writeBuffer(vertices, 0, new Float32Array([NaN]));
    await expectFailure(() => session.runOnBuffers(graph, inputs).done, "Input", "found NaN or infinity");
    await expectFailure(() => session.runOnBuffers(graph, { x: {} }), "Input", "expected a GPUBuffer");
    await expectFailure(() => session.runOnBuffers(graph, { x: all.outputs[1].buffer }), "Input", "expected a buffer of 48 bytes");
    await expectFailure(() => cpu.runOnBuffers(graph), "Input", "page's GPUDevice");
    session.free();
    expect((await read(vertices))[7] === 0.25 && !Object.hasOwn(device, "createBuffer"), "the device is still the page's");
  },

  async "a lost device is an error, or a fallback that is reported"() {
    const graph = Graph.fromBytes(await file("graph.npz"));
    const [strict, lenient] = [await open("gcn", { device: "gpu" }), await open("gcn", { device: "gpu", fallBackToCpu: true })];
    const [expected] = await Promise.all([strict.run(graph), lenient.run(graph)]);
    devices.slice(-2).forEach((device) => device.destroy());
    await expectFailure(() => strict.run(graph), "DeviceLost", "lost");
    expectClose(await lenient.run(graph), expected.values, 1e-4, "after falling back");
    expect(lenient.device === "cpu" && lenient.fallback.includes("lost"), `it is on ${lenient.device}`);
    expectClose(await (await open("gcn", { device: "gpu" })).run(graph), expected.values, 0, "in a new session");
  },

  async "the page draws four classes"() {
    const frame = Object.assign(document.createElement("iframe"), { src: "/package/index.html", width: 900, height: 900 });
    document.body.append(frame);
    const find = (selector) => frame.contentDocument?.querySelector(selector);
    while (!find(".done, .failed")) await new Promise((wake) => setTimeout(wake, 100));
    expect(find(".done")?.textContent.includes("webgpu"), find("#status").textContent);
    const canvas = find("canvas");
    const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    for (const colour of [0xffb27200, 0xff009fe6, 0xff739e00, 0xffa779cc]) {
      expect(pixels.filter((pixel) => pixel === colour).length > 5000, `little is drawn in ${colour.toString(16)}`);
    }
    return find("#legend").textContent;
  },

  async "every shader variant compiles"() {
    const adapter = await navigator.gpu.requestAdapter();
    const requiredFeatures = ["subgroups", "shader-f16"].filter((feature) => adapter.features.has(feature));
    const requiredLimits = { maxComputeWorkgroupStorageSize: adapter.limits.maxComputeWorkgroupStorageSize };
    const device = await adapter.requestDevice({ requiredFeatures, requiredLimits });
    const errorsIn = async (module) => (await module.getCompilationInfo()).messages.filter((message) => message.type === "error");
    const divergent = "@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) { if i == 0 { workgroupBarrier(); } }";
    expect((await errorsIn(device.createShaderModule({ code: divergent }))).length > 0, "this browser does not check uniformity");

    const [shaders, failures] = [await (await fetch("/shaders.json")).json(), []];
    let leftOut = 0;
    for (const { name, text, constants } of shaders) {
      if (text.includes("enable f16;") && !device.features.has("shader-f16")) {
        leftOut++;
        continue;
      }
      // naga refuses this line, and browsers require it.
      const module = device.createShaderModule({ code: (/subgroup[A-Z]/.test(text) ? "enable subgroups;\n" : "") + text });
      failures.push(...(await errorsIn(module)).map((error) => `${name}: ${error.message}: ${text.split("\n").slice(error.lineNum - 2, error.lineNum)}`));
      await device.createComputePipelineAsync({ layout: "auto", compute: { module, constants } }).catch((error) => failures.push(`${name}: ${error.message}`));
    }
    expect(shaders.length > leftOut && failures.length === 0, [...new Set(failures)].join("\n"));
    return `${shaders.length - leftOut} sources; ${leftOut} need native f16, which this adapter lacks`;
  },
};

await init();
for (const [name, test] of Object.entries(TESTS)) {
  const start = performance.now();
  const outcome = await test().then((note) => ({ passed: true, note }), (error) => ({ passed: false, note: `${error.stack ?? error}` }));
  await report({ name, seconds: (performance.now() - start) / 1000, ...outcome });
}
await report(null);
