// Runs a scenario against an exported module: node node_host.mjs MODULE, with the scenario on standard input.
// A scenario is the body of an async function of `library`, `model` and `given`.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { encoded, revived } from "./arrays.mjs";

const { body, given } = JSON.parse(readFileSync(0, "utf8"), revived);
const library = await import(pathToFileURL(process.argv[2]));
const model = await library.load(readFileSync(process.argv[2].replace(/mjs$/, "wasm")));
const scenario = new (async () => {}).constructor("library", "model", "given", body);
process.stdout.write(JSON.stringify(await scenario(library, model, given), encoded) ?? "null");
