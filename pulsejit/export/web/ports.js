// The ports of the model that MODEL describes: how their arrays are laid out, and the checks on a caller's arrays.
// This module also runs in an AudioWorklet, which has no fetch, URL or TextDecoder, so nothing uses those on import.

const KNOBS = MODEL.inputs.filter((port) => !port.frames);
const STREAMED = MODEL.inputs.filter((port) => port.frames);
const REQUIRED = MODEL.inputs.filter((port) => port.frames || !port.hasInitial);

const quoted = (port) => JSON.stringify(port.name);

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
