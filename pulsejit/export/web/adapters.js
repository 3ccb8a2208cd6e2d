// Adapters, which take a host's blocks at a host's rate.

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
