// The WebAssembly's memory, and the state of each signal in it.

const PAGE_BYTES = 65536;
const { header: HEADER } = MODEL;
const aligned = (bytes) => Math.ceil(bytes / MODEL.alignment) * MODEL.alignment;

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
