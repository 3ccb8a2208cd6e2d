"""Per-pulse latency in node beside onnxruntime-web, and the size of the download: `python -m bench.web [MODEL ...]`.

It needs node, the link extra, and `npm install --prefix build onnxruntime-web`. Both run on one thread with SIMD.
A whole-signal model gets no history in onnxruntime-web, so its answer is wrong and its time a lower bound.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean

from helpers.web_hosts import in_node

from bench import peers, timing, workloads

_TARGET = 3
_PACKAGES = Path(__file__).resolve().parents[1] / "build"

# As `timing.race`: the two take turns. Each call is the one that users make, and gives new arrays.
_RACE = """
// V8 would take many seconds to optimise the peer's large module in the background, and time its slow start.
(await import("node:v8")).setFlagsFromString("--no-liftoff");
const { createRequire } = await import("node:module");
const ort = createRequire(given.packages + "/")("onnxruntime-web");
Object.assign(ort.env.wasm, { numThreads: 1 });
ort.env.logLevel = "fatal";
const tensor = ({ dtype, values, shape }) => new ort.Tensor(dtype, values, shape);
const feeds = Object.fromEntries(given.feeds.map((feed) => [feed.name, tensor(feed)]));
const stream = model.stream();
let steps = 0;
const calls = [() => (++steps % given.longest ? stream.step(given.pulse) : stream.reset())];
for (const path of given.sources) {
  try {
    const session = await ort.InferenceSession.create(path, { executionProviders: ["wasm"], logSeverityLevel: 4 });
    await session.run(feeds);
    calls.push(() => session.run(feeds));
    break;
  } catch {}
}
const samples = calls.map(() => []);
for (let round = -given.rounds; round < given.rounds; round++) {  // the first half lets V8 optimise
  for (const [index, call] of calls.entries()) {
    const end = performance.now() + (1000 * given.seconds) / given.rounds;
    for (let start; (start = performance.now()) < end; ) {
      const result = call();
      if (result instanceof Promise) await result;
      if (round >= 0) samples[index].push(1000 * (performance.now() - start));
    }
  }
}
return samples.map((times) => times.sort((a, b) => a - b)[times.length >> 1]);
"""


def measure(entry, folder, options):
    """The median microseconds of pulsejit and, if it runs the model, of the peer; and the bytes beyond the weights."""
    program, wasm = workloads.compiled(entry, target="wasm32", cpu=options.cpu), folder / "model.wasm"
    program.export(wasm)
    sources, feeds = peers.onnxruntime_sources(entry, entry.get("pulse") or 1)
    paths = [folder / f"{number}.onnx" for number in range(len(sources))]
    for path, source in zip(paths, sources):
        path.write_bytes(source)
    times = in_node(
        wasm,
        _RACE,
        packages=str(options.packages.resolve()),
        sources=list(map(str, paths)),
        feeds=[
            {"name": name, "dtype": x.dtype.name, "shape": x.shape, "values": x} for name, x in feeds.items()
        ],
        pulse=workloads.one_pulse(entry, program),
        longest=program.longest[0] // program.pulse if program.longest else 2**52,
        seconds=options.seconds,
        rounds=12,
    )
    download = wasm.stat().st_size + wasm.with_suffix(".mjs").stat().st_size
    return times, download - len(program.artifact.weights)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="by default every shared model")
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="of timing for each, after as long a warm-up"
    )
    parser.add_argument("--cpu", help="relaxed-simd needs node 21 or later")
    parser.add_argument("--packages", type=Path, default=_PACKAGES, help="the folder that has node_modules")
    options = parser.parse_args()
    if not (options.packages / "node_modules" / "onnxruntime-web").is_dir():
        parser.exit(1, f"this needs: npm install --prefix {options.packages} onnxruntime-web\n")
    node = subprocess.run(["node", "--version"], capture_output=True, text=True, check=True).stdout.strip()
    print(f"Microseconds per pulse in node {node} on {timing.cpu()}\n")
    print("| model | pulsejit | onnxruntime-web | ratio | kB beyond the weights |\n| --- |" + " ---: |" * 4)
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for entry in [workloads.named(name) for name in options.models] or workloads.shared():
            (own, *peer), extra = measure(entry, Path(folder), options)
            ratios += [time / own for time in peer]
            cells = f"{peer[0]:.1f} | {ratios[-1]:.2f}x" if peer else "- | -"
            print(f"| {entry['name']} | {own:.1f} | {cells} | {extra / 1000:.0f} |", flush=True)
    if ratios:
        mean = geometric_mean(ratios)
        print(f"\nGeometric mean of {len(ratios)} ratios: {mean:.2f}x; the target is {_TARGET}x")


if __name__ == "__main__":
    main()
