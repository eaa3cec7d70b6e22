// One engine of compare_web.py, in a process of its own: node compare_web.mjs JOB
// For each line "CASE time" or "CASE outputs" on its input, it prints one line of JSON.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const TURN_MILLISECONDS = 300, TURN_RUNS = 3;
const ARRAYS = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array, uint8: Uint8Array, bool: Uint8Array };

// Each gives `prepare`, from tensors to the call that is timed, and says what it runs on.
const ENGINES = {
  async tenon({ path, threads }) {
    const model = await (await import(pathToFileURL(path))).load({ threads });
    return { prepare: (feeds) => () => model.run(feeds), build: model.level };
  },

  async "onnxruntime-web"({ path, threads, packages }) {
    const ort = createRequire(`${packages}/`)("onnxruntime-web");
    ort.env.wasm.numThreads = threads;
    ort.env.logLevel = "error";
    const options = { executionProviders: ["wasm"], graphOptimizationLevel: "all", logSeverityLevel: 3 };
    const session = await ort.InferenceSession.create(readFileSync(path), options);
    function prepare(feeds) {
      const tensors = mapValues(feeds, ({ dtype, data, shape }) => new ort.Tensor(dtype, data, shape));
      return () => session.run(tensors);
    }
    return { prepare, build: ort.env.versions.web };
  },
};

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));
}

function decode({ dtype, shape, bytes }) {
  return { dtype, shape, data: new ARRAYS[dtype](Uint8Array.from(Buffer.from(bytes, "base64")).buffer) };
}

function encode({ data, shape, dims }) {
  return { shape: shape ?? dims, bytes: Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64") };
}

async function takeTurn(call) {
  await call(); // Wakes the workers and refills the caches.
  const times = [], deadline = performance.now() + TURN_MILLISECONDS;
  while (times.length < TURN_RUNS || performance.now() < deadline) {
    const start = performance.now();
    await call();
    times.push(performance.now() - start);
  }
  return times;
}

const job = JSON.parse(readFileSync(process.argv[2], "utf8"));
const { prepare, build } = await ENGINES[job.engine](job);
const calls = job.cases.map((feeds) => prepare(mapValues(feeds, decode)));
console.log(JSON.stringify(build));
for await (const line of createInterface({ input: process.stdin })) {
  const [number, wanted] = line.split(" "), call = calls[number];
  console.log(JSON.stringify(wanted === "time" ? await takeTurn(call) : mapValues(await call(), encode)));
}
process.exit();
