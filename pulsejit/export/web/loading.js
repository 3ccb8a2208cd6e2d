// Loading the WebAssembly, and what the module exports.

function described({ name, dtype, shape, axis, frames, delay, rate }) {
  return Object.freeze({ name, dtype, shape: Object.freeze([...shape]), axis, frames, delay, rate });
}

export const inputs = Object.freeze(MODEL.inputs.map(described));
export const outputs = Object.freeze(MODEL.outputs.map(described));
export const { pulse } = MODEL;

class Model {
  #module;
  #instance;
  inputs = inputs;
  outputs = outputs;
  pulse = pulse;

  constructor(module, instance) {
    this.#module = module;
    this.#instance = new Instance(instance);
  }

  stream() {
    return new Stream(this.#instance);
  }

  adapter({ rate = STREAMED[0]?.rate ?? 48000, block = MODEL.tickFrames } = {}) {
    return new Adapter(this.#instance, rate, block);
  }

  createNode(context, options) {
    return nodeOf(this.#module, this.#instance, context, options);
  }
}

/** The bytes of the WebAssembly, from wherever `source` says. */
async function bytesOf(source) {
  if (typeof source === "string" || (typeof URL === "function" && source instanceof URL)) {
    const files = globalThis.process?.getBuiltinModule?.("node:fs/promises"); // an import would trouble bundlers
    if (files && !/^(https?|data|blob):/.test(source)) {
      return files.readFile(/^file:/.test(source) ? new URL(source) : source);
    }
    source = await fetch(source);
  }
  if (typeof source?.arrayBuffer !== "function") return source;
  if (source.ok === false) throw new Error(`could not fetch ${source.url}: status ${source.status}`);
  return source.arrayBuffer();
}

async function compiled(source = besideThisModule()) {
  source = await source;
  const module = source instanceof WebAssembly.Module ? source : await WebAssembly.compile(await bytesOf(source));
  if (!WebAssembly.Module.exports(module).some(({ name }) => name === MODEL.stamp)) {
    throw new Error("this WebAssembly was not exported together with this module; export both again");
  }
  return module;
}

export async function load(source) {
  const module = await compiled(source);
  return new Model(module, await WebAssembly.instantiate(module));
}

export async function createNode(context, { source, ...options } = {}) {
  return (await load(source)).createNode(context, options);
}
