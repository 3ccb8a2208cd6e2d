/** The elements of one port, in row-major order. A `bool` is a byte. */
export type TypedArray =
  | Float32Array
  | Float64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

/** An input or an output. An input that does not stream is a knob. */
export interface Port {
  readonly name: string;
  /** NumPy's name for the elements' type, such as "float32". */
  readonly dtype: string;
  /** The shape of one pulse. */
  readonly shape: readonly number[];
  /** The time axis, or null if the port does not stream. */
  readonly axis: number | null;
  /** The frames of one pulse, or 0 if the port does not stream. */
  readonly frames: number;
  /** How many of its own frames an output of `step` lags behind the input. */
  readonly delay: number;
  /** Frames per second, if the model says. */
  readonly rate: number | null;
}

export const inputs: readonly Port[];
export const outputs: readonly Port[];
export const pulse: number;

/** The `.wasm` file: its bytes, its URL, a response, a compiled module, or in node its path. */
export type Source = BufferSource | Uint8Array | string | URL | Response | Blob | WebAssembly.Module;

/**
 * Compile the model. By default, the `.wasm` file is found beside this module.
 * @example const stream = (await load()).stream();
 */
export function load(source?: Source | Promise<Source>): Promise<Model>;

/**
 * Load the model, and give a node that runs it at the context's rate.
 * @example microphone.connect(await createNode(context)).connect(context.destination);
 */
export function createNode(
  context: BaseAudioContext,
  options?: NodeOptions & { source?: Source | Promise<Source> },
): Promise<ModelNode>;

export interface Model {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  readonly pulse: number;
  /** A new signal. The streams and adapters of a model share its weights. */
  stream(): Stream;
  /**
   * A new signal of audio at a host's `rate`, which is the model's own by default.
   * If every block is a multiple of `block` frames, saying so may shorten the latency.
   */
  adapter(options?: { rate?: number; block?: number }): Adapter;
  /** A node that runs the model at the context's rate. */
  createNode(context: BaseAudioContext, options?: NodeOptions): Promise<ModelNode>;
}

/** A call with a bad argument throws a TypeError or a RangeError, and changes nothing. */
export interface Signal {
  /** Why the signal has stopped, if an index lay outside its table since the last reset. */
  readonly fault: string | null;
  /** A copy of a knob's value. */
  knob(name: KnobName): TypedArray;
  /** A number sets all of a knob's elements. */
  setKnob(name: KnobName, value: number | TypedArray): void;
  /** Start a new signal. The knobs stay as they are. */
  reset(): void;
  /** Free the memory for another signal now, rather than when this one is collected. */
  close(): void;
}

export interface Stream extends Signal {
  /** Advance by one pulse. Gives new arrays, or fills and gives `outputs`, and then allocates nothing. */
  step(inputs: Inputs, outputs?: Outputs): Outputs;
  /** Feed blocks of any length. Gives the real frames that are ready, and null for an output that does not stream. */
  push(inputs: Inputs): Blocks;
  /** End the signal. Gives the remaining frames, and the values of the outputs that do not stream. */
  flush(): Outputs;
}

export interface Adapter extends Signal {
  readonly rate: number;
  /** Of the first output that streams. */
  readonly latency: number;
  /** Of each output: in the host's frames for audio, and otherwise in its own. */
  readonly latencies: readonly (number | null)[];
  /** Take blocks of any length. Gives as many frames of audio, and those frames of slower outputs that are due. */
  process(inputs: Inputs): Blocks;
}

export interface NodeOptions {
  /** A mono model runs on each of this many channels. By default the input is mixed down to one. */
  channels?: number;
  /** The starting values of knobs. */
  knobs?: { [name in KnobName]?: number | TypedArray };
  /** Where the worklet finds this module, if a bundler has merged it into the page's code. */
  moduleUrl?: string | URL;
}

/** Some frames of an output that is not audio. */
export interface Result {
  readonly name: string;
  readonly channel: number;
  /** The number of the first of these frames, counted from the node's start or its last reset. */
  readonly first: number;
  readonly frames: number;
  readonly values: TypedArray;
}

/** Each knob of one float is one of the node's `parameters`. */
export type ModelNode = {
  /** Of the first audio output, in frames at the context's rate. */
  readonly latency: number;
  readonly latencies: readonly (number | null)[];
  setKnob(name: KnobName, value: number | TypedArray): void;
  /** Start a new signal. The knobs stay as they are. */
  reset(): void;
  /** Stop for good. Until then the node runs, even with nothing connected. */
  close(): void;
  addEventListener(type: "result", listener: (event: CustomEvent<Result>) => void): void;
  /** An index lay outside its table, or the signal outlasted the model. The node is silent until `reset`. */
  addEventListener(type: "fault", listener: (event: CustomEvent<string>) => void): void;
} & AudioWorkletNode;
