// Streams, which step, push and flush. All arithmetic is in the WebAssembly: this checks and copies arrays.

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
    if (steps < 0) {
      const reasons = [...MODEL.requirements, ...(STREAMED.length > 1 ? ["the inputs must last equally long"] : [])];
      throw new RangeError(`a signal cannot end after ${totals[0]} frames: ${reasons.join("; ")}; push more, or reset`);
    }
    const signals = this.#waiting ?? STREAMED.map((port) => newArray(port, 0));
    this.#waiting = null;
    this.#flushed = true;
    const results = this.#advance(signals, steps, due);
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
