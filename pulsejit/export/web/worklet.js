// The model as a node of the Web Audio API. The page and the worklet both import this module: the page for
// `createNode`, and the worklet for the processor that runs on the audio thread.

const PROCESSOR = `pulsejit-${MODEL.stamp}`;
const MOST_CHANNELS = 32; // that every browser supports
const channelsOf = (port) => port.rows * port.width;
const AUDIO_OUTPUTS = MODEL.outputs.filter((port) => port.wave);
const RESULTS = MODEL.outputs.filter((port) => port.frames && channelsOf(port) && !AUDIO_OUTPUTS.includes(port));
const PARAMETERS = KNOBS.filter((port) => port.start !== null);
const INPUTS_DIFFER = STREAMED.some((port) => channelsOf(port) !== channelsOf(STREAMED[0]));
const IS_MONO = [...STREAMED, ...AUDIO_OUTPUTS].every((port) => channelsOf(port) === 1);

/** For each channel of an audio port, a view from its first sample to its last. They are `port.width` apart. */
function channelViews(port, block, frames) {
  return Array.from({ length: channelsOf(port) }, (_, channel) => {
    const start = Math.floor(channel / port.width) * frames * port.width + (channel % port.width);
    return block.subarray(start, start + (frames - 1) * port.width + 1);
  });
}

function copySamples(source, sourceStep, target, targetStep, frames) {
  if (sourceStep === 1 && targetStep === 1) target.set(source);
  else for (let frame = 0; frame < frames; frame++) target[frame * targetStep] = source[frame * sourceStep];
}

function registerModel() {
  class Processor extends AudioWorkletProcessor {
    static parameterDescriptors = PARAMETERS.map(({ name, start }) => ({
      name,
      defaultValue: start,
      automationRate: "k-rate",
    }));

    #states; // one for each channel that a mono model runs on
    #blocks;
    #inputViews;
    #outputViews;
    #messages; // one for each of RESULTS, filled in and posted again and again
    #nextFrames; // for each channel and each of RESULTS: the number of its next frame, which is real from zero on
    #running = true;
    #faulted = false;

    constructor({ processorOptions }) {
      super();
      this.#start(processorOptions);
      this.port.onmessage = ({ data }) => this.#obey(data);
    }

    // Each node has an instance to itself. So its memory never grows again, and its typed arrays stay valid.
    #start({ module, channels, quantum, knobs }) {
      const instance = new Instance(new WebAssembly.Instance(module));
      this.#states = Array.from({ length: channels }, () => adapterState(instance, sampleRate, quantum));
      for (const [name, value] of knobs) this.#obey({ type: "knob", name, value });
      const pulseFrames = STREAMED[0].frames * (STREAMED[0].rate ? sampleRate / STREAMED[0].rate : 1);
      const mostSteps = Math.ceil(quantum / pulseFrames) + 1;
      const most = MODEL.outputs.map((port) => (port.audio ? quantum : mostSteps * port.frames));
      this.#blocks = new Blocks(instance, quantum, most);
      this.#inputViews = STREAMED.map((port) => channelViews(port, this.#blocks.inputs[port.index], quantum));
      this.#outputViews = AUDIO_OUTPUTS.map((port) => channelViews(port, this.#blocks.outputs[port.index], quantum));
      this.#messages = RESULTS.map((port) => {
        const values = newArray(port, most[port.index]);
        return { type: "result", index: port.index, channel: 0, first: 0, frames: 0, values };
      });
      this.#obey({ type: "reset" }); // which also makes the states' typed arrays now
    }

    #obey({ type, name, value }) {
      for (const state of this.#states) {
        if (type === "knob") state.setKnob(name, value);
        if (type === "reset") state.resetWith(state.instance.native.web_adapter_reset);
      }
      if (type === "reset") {
        this.#faulted = false;
        this.#nextFrames = this.#states.map((state) => RESULTS.map((port) => -latenciesOf(state)[port.index]));
      }
      if (type === "close") {
        this.#running = false;
        this.port.close(); // an open port with a listener would keep the node and its weights from being collected
      }
    }

    // The code from here on makes no object, not even an iterator, so it leaves the audio thread no garbage.
    // The browser does allocate, to copy each result or fault that is posted.
    process(inputs, outputs, parameters) {
      if (!this.#running) return false;
      for (let copy = 0; copy < this.#states.length && !this.#faulted; copy++) {
        const state = this.#states[copy];
        for (let i = 0; i < PARAMETERS.length; i++) {
          state.views.inputs[PARAMETERS[i].index].set(parameters[PARAMETERS[i].name]); // k-rate: one value
        }
        for (let i = 0; i < STREAMED.length; i++) this.#take(i, inputs[i], copy);
        for (let i = 0; i < RESULTS.length; i++) {
          const { native } = state.instance;
          this.#messages[i].frames = native.web_adapter_frames(state.address, RESULTS[i].index, this.#blocks.frames);
        }
        this.#blocks.process(state);
        if (state.fault) {
          this.#faulted = true;
          this.port.postMessage({ type: "fault", message: state.fault });
          break;
        }
        for (let i = 0; i < AUDIO_OUTPUTS.length; i++) this.#give(i, outputs[i], copy);
        for (let i = 0; i < RESULTS.length; i++) this.#post(i, copy);
      }
      return true; // a model may go on sounding after its input has stopped
    }

    #take(input, channels, copy) {
      const views = this.#inputViews[input];
      const { width } = STREAMED[input];
      const fits = channels.length === views.length * this.#states.length;
      for (let channel = 0; channel < views.length; channel++) {
        if (fits) copySamples(channels[copy + channel], 1, views[channel], width, this.#blocks.frames);
        else mixChannel(channels, views, channel, width); // an input that nothing plays into has no channels at all
      }
    }

    #give(output, channels, copy) {
      const views = this.#outputViews[output];
      for (let channel = 0; channel < views.length; channel++) {
        const samples = channels[copy + channel];
        copySamples(views[channel], AUDIO_OUTPUTS[output].width, samples, 1, samples.length);
      }
    }

    #post(result, copy) {
      const message = this.#messages[result];
      message.first = this.#nextFrames[copy][result];
      this.#nextFrames[copy][result] += message.frames;
      if (!message.frames || message.first + message.frames <= 0) return;
      message.values.set(this.#blocks.outputs[message.index]);
      message.channel = copy;
      this.port.postMessage(message);
    }
  }
  registerProcessor(PROCESSOR, Processor);
}

// A worklet may import the same model under two URLs, but registering a name twice is an error.
if (typeof registerProcessor === "function" && !globalThis[Symbol.for(PROCESSOR)]) {
  globalThis[Symbol.for(PROCESSOR)] = true;
  registerModel();
}

function requirePlayable(context, channels) {
  requireTimeAxis();
  const other = STREAMED.find((port) => !port.wave || port.frames !== STREAMED[0].frames);
  if (other) throw new Error(`the input ${quoted(other)} is not audio, so a node cannot feed it; use stream()`);
  if (typeof context?.sampleRate !== "number") throw new TypeError("createNode takes an AudioContext");
  if (!context.audioWorklet) throw new Error("an AudioWorklet needs a page that is served by HTTPS or from localhost");
  if (!Number.isInteger(channels) || channels < 1 || channels > MOST_CHANNELS) {
    throw new RangeError(`channels must be a whole number from 1 to ${MOST_CHANNELS}, not ${channels}`);
  }
  if (channels > 1 && !IS_MONO) throw new RangeError("only a mono model can run on each of several channels");
}

/** A message of the processor as a result, without the frames that come before the signal's first. */
function realFramesOf({ index, channel, first, frames, values }) {
  const port = MODEL.outputs[index];
  const early = Math.max(0, -first);
  const real = newArray(port, frames - early);
  copyFrames(port, values.subarray(0, elementsIn(port, frames)), early, real, 0, frames - early);
  return { name: port.name, channel, first: first + early, frames: frames - early, values: real };
}

/** Turn the processor's messages into events on its node. */
function listen(node) {
  node.addEventListener("processorerror", () => node.port.close());
  node.port.onmessage = ({ data }) => {
    const detail = data.type === "result" ? realFramesOf(data) : data.message;
    node.dispatchEvent(new CustomEvent(data.type, { detail }));
  };
}

const isParameter = (name) => PARAMETERS.includes(knobNamed(name));

/** A knob's value as a typed array. An AudioParam holds only finite numbers. */
function checkedKnob(name, value) {
  const port = knobNamed(name);
  const array = checkedInput(port, value);
  if (isParameter(name) && !Number.isFinite(array[0])) {
    throw new RangeError(`${quoted(port)} is an AudioParam, which takes a finite float32, not ${value}`);
  }
  return array;
}

// This never waits for the processor, which a browser need not make until the context starts to render.
// So the page's own `instance` checks the rate and tells the latencies.
async function nodeOf(module, instance, context, { channels = 1, knobs = {}, moduleUrl = import.meta.url } = {}) {
  requirePlayable(context, channels);
  const settings = Object.entries(knobs).map(([name, value]) => [name, checkedKnob(name, value)]);
  const quantum = context.renderQuantumSize ?? 128;
  const state = adapterState(instance, context.sampleRate, quantum);
  const latencies = latenciesOf(state);
  state.close();
  await context.audioWorklet.addModule(moduleUrl);
  const node = new AudioWorkletNode(context, PROCESSOR, {
    numberOfInputs: STREAMED.length,
    numberOfOutputs: AUDIO_OUTPUTS.length,
    outputChannelCount: AUDIO_OUTPUTS.map((port) => channels * channelsOf(port)),
    // The browser mixes all inputs to one count of channels. If they need different counts, the processor mixes.
    channelCount: channels * channelsOf(STREAMED[0]),
    channelCountMode: INPUTS_DIFFER ? "max" : "explicit",
    parameterData: Object.fromEntries(settings.filter(([name]) => isParameter(name)).map(([name, [x]]) => [name, x])),
    processorOptions: { module, channels, quantum, knobs: settings },
  });
  listen(node);
  return Object.assign(node, {
    latencies,
    latency: AUDIO_OUTPUTS.length ? latencies[AUDIO_OUTPUTS[0].index] : 0,
    setKnob(name, value) {
      const array = checkedKnob(name, value);
      if (isParameter(name)) node.parameters.get(name).value = array[0];
      else node.port.postMessage({ type: "knob", name, value: array });
    },
    reset() {
      node.port.postMessage({ type: "reset" });
    },
    close() {
      node.disconnect();
      node.port.postMessage({ type: "close" });
    },
  });
}
