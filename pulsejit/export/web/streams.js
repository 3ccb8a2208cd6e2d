// Streams of the model that MODEL describes. All arithmetic is in the WebAssembly: this checks and copies arrays.
// It also runs inside an AudioWorklet, which has no fetch, URL or TextDecoder, so nothing uses those on import.

const PAGE_BYTES = 65536;
const { header: HEADER } = MODEL;
const KNOBS = MODEL.inputs.filter((port) => !port.frames);
const STREAMED = MODEL.inputs.filter((port) => port.frames);
const REQUIRED = MODEL.inputs.filter((port) => port.frames || !port.hasInitial);

const quoted = (port) => JSON.stringify(port.name);
const aligned = (bytes) => Math.ceil(bytes / MODEL.alignment) * MODEL.alignment;

// An array of a port is `rows` runs, one after another. Each has all of its frames, of `width` elements each.
const elementsIn = (port, frames) => port.rows * port.width * (port.frames ? frames : 1);
const newArray = (port, frames) => new globalThis[port.array](elementsIn(port, frames));
const framesIn = (port, array) => array.length / (port.rows * port.width) || 0;

/** Copy `count` frames, from frame `from` of one array of a port to frame `to` of another. */
function copyFrames(port, source, from, target, to, count) {
  const sourceRun = source.length / port.rows;
  const targetRun = target.length / port.rows;
  for (let row = 0; row < port.rows; row++) {
    const first = row * sourceRun + from * port.width;
    target.set(source.subarray(first, first + count * port.width), row * targetRun + to * port.width);
  }
}

function requireArray(port, array, frames) {
  if (array?.[Symbol.toStringTag] !== port.array) {
    throw new TypeError(`${quoted(port)} takes a ${port.array}, not ${array?.constructor?.name ?? array}`);
  }
  if (frames === undefined) {
    if (!Number.isInteger(framesIn(port, array))) {
      throw new RangeError(`${quoted(port)} takes a multiple of ${elementsIn(port, 1)} elements, not ${array.length}`);
    }
  } else if (array.length !== elementsIn(port, frames)) {
    throw new RangeError(`${quoted(port)} takes ${elementsIn(port, frames)} elements here, not ${array.length}`);
  }
}

/** The value of an input as a typed array, of `frames` frames if that is given. A knob may be a plain number. */
function checkedInput(port, value, frames) {
  if (!port.frames && typeof value === "number") {
    const array = newArray(port);
    const isFloat = port.dtype.startsWith("float");
    if (isFloat || Number.isInteger(value)) array.fill(port.dtype.endsWith("int64") ? BigInt(value) : value);
    if (isFloat ? Number.isNaN(value) : Number(array[0]) !== value) {
      throw new RangeError(`${quoted(port)} takes ${port.dtype}, which cannot stand for ${value}`);
    }
    value = array;
  }
  requireArray(port, value, port.frames ? frames : 1);
  for (let index = 0; port.indices && index < value.length; index++) {
    if (value[index] < -port.indices || value[index] >= port.indices) {
      throw new RangeError(`${quoted(port)} indexes a table of ${port.indices} entries, but has ${value[index]}`);
    }
  }
  return value;
}

/** The inputs that a list stands for: all of them, or all but the knobs that have a starting value. */
function portsOf(values) {
  if (!Array.isArray(values)) throw new TypeError("give a list of typed arrays, one for each input, as in [x]");
  if (values.length === MODEL.inputs.length) return MODEL.inputs;
  if (values.length === REQUIRED.length) return REQUIRED;
  const names = MODEL.inputs.map(quoted).join(", ");
  throw new TypeError(`the model takes ${MODEL.inputs.length} input(s), ${names}, but got ${values.length}`);
}

function requireOutputList(outputs) {
  if (!Array.isArray(outputs) || outputs.length !== MODEL.outputs.length) {
    throw new TypeError(`the outputs must be a list of ${MODEL.outputs.length} typed array(s)`);
  }
}

function requireTimeAxis() {
  if (!STREAMED.length) throw new Error("no input has a time axis, so only step works; export the model with axes=");
}

function knobNamed(name) {
  const port = KNOBS.find((knob) => knob.name === name);
  if (port) return port;
  const known = KNOBS.length ? `its knobs are ${KNOBS.map(quoted).join(", ")}` : "it has none";
  throw new RangeError(`the model has no knob ${JSON.stringify(name)}; ${known}`);
}

/** One instance of the WebAssembly, whose streams share the weights. It hands out the memory that follows them. */
class Instance {
  #freed = new Map(); // addresses, by their size
  #owners = new FinalizationRegistry(([address, bytes]) => this.#free(address, bytes));
  #scratch = { address: 0, bytes: 0 };
  #end;

  /** Counts how often the memory has grown. Growing empties every typed array over it. */
  generation = 0;

  constructor(instance) {
    this.native = instance.exports;
    this.#end = aligned(this.native.__heap_base.value >>> 0);
  }

  #allocate(bytes) {
    const reused = this.#freed.get(bytes)?.pop();
    if (reused) return reused;
    const { memory } = this.native;
    const end = this.#end + aligned(bytes);
    if (end > memory.buffer.byteLength) {
      memory.grow(Math.ceil((end - memory.buffer.byteLength) / PAGE_BYTES));
      this.generation++;
    }
    const address = this.#end;
    this.#end = end;
    return address;
  }

  #free(address, bytes) {
    if (!this.#freed.has(bytes)) this.#freed.set(bytes, []);
    this.#freed.get(bytes).push(address);
  }

  /** Memory that lasts until `release`, or until its owner is collected. */
  claim(owner, bytes) {
    const address = this.#allocate(bytes);
    this.#owners.register(owner, [address, bytes], owner);
    return address;
  }

  release(owner, address, bytes) {
    if (this.#owners.unregister(owner)) this.#free(address, bytes);
  }

  /** Memory for the arguments of one call. All streams share it. */
  scratch(bytes) {
    if (bytes > this.#scratch.bytes) {
      const larger = 2 ** Math.ceil(Math.log2(bytes));
      this.#scratch = { address: this.#allocate(larger), bytes: larger };
    }
    return this.#scratch.address;
  }

  view(array, address, length) {
    return new globalThis[array](this.native.memory.buffer, address, length);
  }
}

/** The memory of one signal, which begins with the header and the ports. */
class State {
  #views;
  #generation = -1;
  #closed = false;

  constructor(instance, bytes) {
    this.instance = instance;
    this.bytes = bytes;
    this.address = instance.claim(this, bytes);
  }

  /** Typed arrays over the header and over each port. */
  get views() {
    if (this.#closed) throw new Error("this stream is closed");
    if (this.#generation !== this.instance.generation) {
      const over = (port) => this.instance.view(port.array, this.address + port.address, elementsIn(port, port.frames));
      const header = this.instance.view("Uint32Array", this.address, 2 * HEADER.words);
      this.#views = { header, inputs: MODEL.inputs.map(over), outputs: MODEL.outputs.map(over) };
      this.#generation = this.instance.generation;
    }
    return this.#views;
  }

  /** A word of the header, which has 64 bits. */
  word(index) {
    const { header } = this.views;
    return header[2 * index] + header[2 * index + 1] * 2 ** 32;
  }

  get fault() {
    const status = this.views.header[2 * HEADER.status];
    return status ? (MODEL.faults[status] ?? MODEL.indexChecks[this.word(HEADER.cause)]) : null;
  }

  requireNoFault() {
    const { fault } = this;
    if (fault) throw new Error(`${fault}; the output is not the model's from there on, so reset`);
  }

  knob(name) {
    return this.views.inputs[knobNamed(name).index].slice();
  }

  setKnob(name, value) {
    const port = knobNamed(name);
    this.views.inputs[port.index].set(checkedInput(port, value));
  }

  /** Write the starting values into a state that native code has cleared. They come as runs and repeats. */
  unpackInitial() {
    const { instance } = this;
    const packed = instance.view("Uint32Array", instance.native.web_initial.value, MODEL.initialBytes / 4);
    const words = instance.view("Uint32Array", this.address);
    for (let from = 0, to = 0; from < packed.length; ) {
      for (const stop = to + packed[from++]; to < stop; to++) words[to] = packed[from++];
      const distance = packed[from++];
      for (const stop = to + packed[from++]; to < stop; to++) words[to] = words[to - distance];
    }
  }

  /** Start again, after a native function has cleared the state. The knobs stay as they are. */
  resetWith(clear) {
    const { inputs } = this.views;
    const settings = KNOBS.map((port) => inputs[port.index].slice());
    clear(this.address);
    this.unpackInitial();
    KNOBS.forEach((port, number) => inputs[port.index].set(settings[number]));
  }

  close() {
    this.instance.release(this, this.address, this.bytes);
    this.#closed = true;
  }
}

/** What streams and adapters have in common. */
class Signal {
  #state;

  constructor(state) {
    this.#state = state;
  }

  get fault() {
    return this.#state.fault;
  }

  knob(name) {
    return this.#state.knob(name);
  }

  setKnob(name, value) {
    this.#state.setKnob(name, value);
  }

  close() {
    this.#state.close();
  }
}

class Stream extends Signal {
  #state;
  #native;
  #waiting = null; // for each streamed input, the frames that `push` holds until they make a pulse
  #flushed = false;
  #checked = MODEL.inputs.map(() => null); // the arguments of a step, so that it needs no new list

  constructor(instance) {
    const state = new State(instance, MODEL.stateBytes);
    super(state);
    this.#state = state;
    this.#native = instance.native;
    this.#native.web_reset(state.address);
    state.unpackInitial();
  }

  step(inputs, outputs) {
    const ports = portsOf(inputs);
    const checked = this.#checked;
    this.#requireOpen();
    if (this.#waiting) throw new Error("part of a pulse is waiting from push; complete it, or reset");
    for (let i = 0; i < ports.length; i++) {
      checked[i] = checkedInput(ports[i], inputs[i], ports[i].frames);
      this.#requireRoom(ports[i], ports[i].frames);
    }
    if (outputs !== undefined) {
      requireOutputList(outputs);
      for (let i = 0; i < outputs.length; i++) requireArray(MODEL.outputs[i], outputs[i], MODEL.outputs[i].frames);
    }
    const { views } = this.#state;
    for (let i = 0; i < ports.length; i++) views.inputs[ports[i].index].set(checked[i]);
    this.#run();
    if (outputs === undefined) return views.outputs.map((output) => output.slice());
    for (let i = 0; i < outputs.length; i++) outputs[i].set(views.outputs[i]);
    return outputs;
  }

  push(inputs) {
    const ports = portsOf(inputs);
    this.#requirePushable();
    const arrays = new Map(ports.map((port, i) => [port, checkedInput(port, inputs[i])]));
    const signals = STREAMED.map((port, i) => {
      const block = arrays.get(port);
      const held = this.#heldFrames(i);
      const signal = newArray(port, held + framesIn(port, block));
      if (held) copyFrames(port, this.#waiting[i], 0, signal, 0, held);
      copyFrames(port, block, 0, signal, held, framesIn(port, block));
      this.#requireRoom(port, framesIn(port, signal));
      return signal;
    });
    for (const port of KNOBS) if (arrays.has(port)) this.#state.views.inputs[port.index].set(arrays.get(port));

    const steps = Math.min(...STREAMED.map((port, i) => Math.floor(framesIn(port, signals[i]) / port.frames)));
    const rest = STREAMED.map((port, i) => {
      const left = newArray(port, framesIn(port, signals[i]) - steps * port.frames);
      copyFrames(port, signals[i], steps * port.frames, left, 0, framesIn(port, left));
      return left;
    });
    this.#waiting = rest.some((left) => left.length) ? rest : null;
    return this.#advance(signals, steps);
  }

  flush() {
    this.#requirePushable();
    if (!MODEL.canEnd) throw new Error("this model was saved already pulsed, with no lengths, so it cannot be flushed");
    const totals = STREAMED.map((port, i) => this.#stepsRun * port.frames + this.#heldFrames(i));
    const { steps, due } = this.#end(totals);
    if (steps < 0 && (totals.some(Boolean) || MODEL.outputs.some((port) => port.final))) {
      const reasons = [...MODEL.requirements, ...(STREAMED.length > 1 ? ["the inputs must last equally long"] : [])];
      throw new RangeError(`a signal cannot end after ${totals[0]} frames: ${reasons.join("; ")}; push more, or reset`);
    }
    const signals = this.#waiting ?? STREAMED.map((port) => newArray(port, 0));
    this.#waiting = null;
    this.#flushed = true;
    const results = this.#advance(signals, Math.max(steps, 0), due);
    return results.map((frames, i) => frames ?? this.#state.views.outputs[i].slice());
  }

  reset() {
    this.#state.resetWith(this.#native.web_reset);
    this.#waiting = null;
    this.#flushed = false;
  }

  get #stepsRun() {
    return this.#state.word(HEADER.stepsRun) - MODEL.lead;
  }

  #heldFrames(number) {
    return this.#waiting ? framesIn(STREAMED[number], this.#waiting[number]) : 0;
  }

  #run() {
    this.#native.web_advance(this.#state.address);
    this.#state.requireNoFault();
  }

  /** Tell native code the frames of each streamed input. Gives the steps left, or -1, and each output's frames. */
  #end(totals) {
    const { instance, address } = this.#state;
    const count = MODEL.inputs.length;
    const table = instance.scratch(8 * (count + MODEL.outputs.length));
    const words = instance.view("BigInt64Array", table, count + MODEL.outputs.length).fill(0n);
    STREAMED.forEach((port, i) => (words[port.index] = BigInt(totals[i])));
    const steps = Number(this.#native.web_end(address, table, table + 8 * count));
    return { steps, due: Array.from(words.subarray(count), Number) };
  }

  /** Run on `signals`, with zeros after their end. Gives each output's real frames, up to those that are `due`. */
  #advance(signals, steps, due) {
    const { inputs, outputs } = this.#state.views;
    // Counted in frames of the whole output: where the first step's frames lie, and which of them are real.
    const spans = MODEL.outputs.map((port, i) => {
      const first = this.#stepsRun * port.frames - port.delay;
      const start = Math.max(first, 0);
      return { first, start, stop: Math.max(start, Math.min(first + steps * port.frames, due?.[i] ?? Infinity)) };
    });
    const results = MODEL.outputs.map((port, i) => (port.frames ? newArray(port, spans[i].stop - spans[i].start) : null));
    for (let step = 0; step < steps; step++) {
      STREAMED.forEach((port, i) => {
        const count = Math.min(port.frames, framesIn(port, signals[i]) - step * port.frames);
        if (count < port.frames) inputs[port.index].set(newArray(port, port.frames));
        if (count > 0) copyFrames(port, signals[i], step * port.frames, inputs[port.index], 0, count);
      });
      this.#run();
      MODEL.outputs.forEach((port, i) => {
        const first = spans[i].first + step * port.frames;
        const start = Math.max(first, spans[i].start);
        const count = Math.min(first + port.frames, spans[i].stop) - start;
        if (count > 0) copyFrames(port, outputs[i], start - first, results[i], start - spans[i].start, count);
      });
    }
    return results;
  }

  #requireOpen() {
    this.#state.requireNoFault();
    if (this.#flushed) throw new Error("the stream was flushed; call reset() to start a new signal");
  }

  #requirePushable() {
    this.#requireOpen();
    requireTimeAxis();
  }

  /** The model's tables must reach this many more frames. */
  #requireRoom(port, frames) {
    if (port.mostFrames !== null && this.#stepsRun * port.frames + frames > port.mostFrames) {
      throw new RangeError(`${quoted(port)} can have ${port.mostFrames} frames at most: ${MODEL.limit}; flush and reset`);
    }
  }
}

/** The state of a native adapter at a host's rate, with the latency of each output. */
function adapterState(instance, rate, block) {
  requireTimeAxis();
  const bytes = Number.isInteger(rate) && rate > 0 && rate < 2 ** 31 ? instance.native.web_adapter_size(rate) : 0;
  if (!bytes) {
    const reason = MODEL.whyNotResampled ?? "give a whole number of Hz, such as 48000";
    throw new RangeError(`the model cannot run at a rate of ${rate}: ${reason}`);
  }
  if (!Number.isInteger(block) || block < 1 || block >= 2 ** 31 || block % MODEL.tickFrames) {
    throw new RangeError(`a block of ${block} frames is not a positive multiple of ${MODEL.tickFrames}`);
  }
  const state = new State(instance, bytes);
  instance.native.web_adapter_init(state.address, rate, block);
  state.unpackInitial();
  return state;
}

function latenciesOf(state) {
  const { native } = state.instance;
  return MODEL.outputs.map((port, i) => (port.frames ? native.web_adapter_latency(state.address, i) : null));
}

/** How many frames of an input last as long as `frames` of the first one that streams. */
const framesAlongside = (port, frames) => (frames * port.frames) / STREAMED[0].frames;

/** The arguments of `web_adapter_process` in scratch memory: a table of pointers, then an array per streamed port. */
class Blocks {
  constructor(instance, frames, outputFrames) {
    const ports = [...MODEL.inputs, ...MODEL.outputs];
    const counts = [...MODEL.inputs.map((port) => framesAlongside(port, frames)), ...outputFrames];
    const lengths = ports.map((port, i) => (port.frames ? elementsIn(port, counts[i]) : 0));
    let end = aligned(4 * ports.length);
    const offsets = ports.map((port, i) => {
      const offset = end;
      end += aligned(lengths[i] * globalThis[port.array].BYTES_PER_ELEMENT);
      return offset;
    });
    const base = instance.scratch(end);
    const arrays = ports.map((port, i) => (port.frames ? instance.view(port.array, base + offsets[i], lengths[i]) : null));
    instance.view("Uint32Array", base, ports.length).set(ports.map((port, i) => (port.frames ? base + offsets[i] : 0)));
    this.inputs = arrays.slice(0, MODEL.inputs.length);
    this.outputs = arrays.slice(MODEL.inputs.length);
    this.frames = frames;
    this.table = base;
  }

  process(state) {
    const outputTable = this.table + 4 * MODEL.inputs.length;
    state.instance.native.web_adapter_process(state.address, this.table, outputTable, this.frames);
  }
}

class Adapter extends Signal {
  #state;
  #block;

  constructor(instance, rate, block) {
    const state = adapterState(instance, rate, block);
    super(state);
    this.#state = state;
    this.#block = block;
    this.rate = rate;
    this.latencies = latenciesOf(state);
    this.latency = this.latencies.find((frames) => frames !== null) ?? 0;
  }

  process(inputs) {
    const state = this.#state;
    const ports = portsOf(inputs);
    state.requireNoFault();
    const frames = framesIn(STREAMED[0], checkedInput(STREAMED[0], inputs[ports.indexOf(STREAMED[0])]));
    if (frames % this.#block) throw new RangeError(`a block of ${frames} frames is not a multiple of ${this.#block}`);
    const arrays = ports.map((port, i) => checkedInput(port, inputs[i], framesAlongside(port, frames)));
    const { native } = state.instance;
    const due = MODEL.outputs.map((port, i) => (port.frames ? native.web_adapter_frames(state.address, i, frames) : 0));
    const blocks = new Blocks(state.instance, frames, due);
    ports.forEach((port, i) => (port.frames ? blocks : state.views).inputs[port.index].set(arrays[i]));
    blocks.process(state);
    state.requireNoFault();
    return blocks.outputs.map((output) => output?.slice() ?? null);
  }

  reset() {
    this.#state.resetWith(this.#state.instance.native.web_adapter_reset);
  }
}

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
    return nodeOf(this.#module, context, options);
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
