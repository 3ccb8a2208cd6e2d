"""Headless Chromium, driven through chromedriver, on pages that a loopback server serves from one folder."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from helpers.web_hosts import encoded, revived

needs_chromium = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")), reason="needs chromium and chromedriver"
)
_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--autoplay-policy=no-user-gesture-required"),
    *("--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"),  # a microphone that beeps
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]
_RUN = """
const [body, given] = arguments;
return import("./arrays.mjs").then(async ({ encoded, revived }) => {
  const scenario = new (async () => {}).constructor("given", body);
  return JSON.stringify(await scenario(JSON.parse(given, revived)), encoded) ?? "null";
});
"""
_PLAY = """
const { module, signal, rate, frames, options } = given;
const context = new OfflineAudioContext({ numberOfChannels: signal.length, length: frames, sampleRate: rate });
const node = await (await import(`./${module}`)).createNode(context, options);
const buffer = new AudioBuffer({ numberOfChannels: signal.length, length: signal[0].length, sampleRate: rate });
signal.forEach((samples, channel) => buffer.copyToChannel(samples, channel));
const source = new AudioBufferSourceNode(context, { buffer }), results = [];
source.connect(node);
source.start();
context.destination.channelInterpretation = "discrete";
if (node.numberOfOutputs) node.connect(context.destination);
node.addEventListener("result", ({ detail }) => results.push(detail));
const rendered = await context.startRendering();
for (let seen = -1; seen < results.length; ) {
  seen = results.length;
  await new Promise((resolve) => setTimeout(resolve, 100));
}
const channels = signal.map((_, channel) => rendered.getChannelData(channel)).filter((y) => y.some(Boolean));
return { channels, results, latency: node.latency };
"""


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Browser:
    def __init__(self, driver_port, site_port, profile):
        self.driver_port, self.site, self.session = driver_port, f"http://127.0.0.1:{site_port}", ""
        options = {"binary": shutil.which("chromium"), "args": [*_FLAGS, f"--user-data-dir={profile}"]}
        wanted = {"goog:chromeOptions": options, "timeouts": {"script": 120_000}}
        self.session = "/" + self._ask("POST", "", capabilities={"alwaysMatch": wanted})["sessionId"]

    def _ask(self, method, path, **body):
        with closing(HTTPConnection("127.0.0.1", self.driver_port)) as connection:
            connection.request(method, f"/session{self.session}{path}", json.dumps(body))
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value["message"]
        return value

    def _element(self, selector):
        (reference,) = self._ask("POST", "/element", using="css selector", value=selector).values()
        return f"/element/{reference}"

    def open(self, page):
        self._ask("POST", "/url", url=f"{self.site}/{page}")

    def click(self, selector):
        self._ask("POST", self._element(selector) + "/click")

    def choose_file(self, selector, path):
        self._ask("POST", self._element(selector) + "/value", text=str(path))

    def run(self, body, **given):
        """The result of the body of an async function that sees `given`. Arrays go in and come out flat."""
        result = self._ask(
            "POST", "/execute/sync", script=_RUN, args=[body, json.dumps(given, default=encoded)]
        )
        return json.loads(result, object_hook=revived)

    def play(self, module, signal, rate, frames=None, **options):
        """Render [channel, time] through a node. Gives the `channels` that sounded, its `results` and `latency`."""
        frames = frames or signal.shape[1]
        return self.run(_PLAY, module=module, signal=list(signal), rate=rate, frames=frames, options=options)

    def close(self):
        self._ask("DELETE", "")


@contextmanager
def browser_on(folder):
    shutil.copy(os.path.join(os.path.dirname(__file__), "arrays.mjs"), folder)
    with ExitStack() as stack:
        handler = partial(_QuietHandler, directory=folder)
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        profile = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        command = ["chromedriver", "--port=0"]
        driver = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(driver.terminate)
        ports = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
        yield stack.enter_context(
            closing(Browser(int(next(filter(None, ports))[1]), server.server_port, profile))
        )
