// Runs a scenario against an exported module: node node_host.mjs MODULE, with the scenario on standard input.
// The scenario is the body of an async function of `library`, `model` and `given`. Arrays travel as base64.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const revived = (_, value) =>
  value?.array ? new globalThis[value.array](Uint8Array.from(Buffer.from(value.bytes, "base64")).buffer) : value;
const encoded = (_, value) =>
  ArrayBuffer.isView(value)
    ? { array: value.constructor.name, bytes: Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString("base64") }
    : value;

const { body, given } = JSON.parse(readFileSync(0, "utf8"), revived);
const library = await import(pathToFileURL(process.argv[2]));
const model = await library.load(readFileSync(process.argv[2].replace(/mjs$/, "wasm")));
const scenario = new (async () => {}).constructor("library", "model", "given", body);
process.stdout.write(JSON.stringify(await scenario(library, model, given), encoded) ?? "null");
