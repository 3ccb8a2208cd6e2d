"""The manual's code runs, its links lead somewhere, and its op table is the code's."""

import re
import shutil
import subprocess
import sys
import textwrap

import pytest
from helpers.browser import browser_on, needs_chromium
from helpers.manual import ROOT, code_of
from helpers.support import SHARED, needs_shared
from helpers.web_hosts import needs_link

import pulsejit
from pulsejit.formats.onnx import supported_ops
from pulsejit.graph.pointwise import FUNCTIONS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(code, folder):
    (folder / "page.py").write_text(code, encoding="utf-8")
    result = subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_code_runs(page, tmp_path):
    run(code_of(page), tmp_path)


@needs_shared
@pytest.mark.parametrize(
    ("page", "model"),
    [
        ("README.md", "published/DeepFilterNet3_onnx.tar.gz"),
        ("docs/published-models.md", "trained/silero_vad.onnx"),
        ("docs/wave-to-wave.md", "trained/dtln_1.onnx"),
    ],
)
def test_code_that_needs_a_model_runs(page, model, tmp_path):
    path = SHARED / "models" / model
    shutil.copy(path, tmp_path)
    run(code_of(page, path.name), tmp_path)


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs Debian's gcc-aarch64-linux-gnu")
def test_code_that_needs_linkers_runs(tmp_path):
    run(code_of("docs/embedding.md", "cortex-a72"), tmp_path)


@needs_shared
@needs_chromium
@needs_link
def test_the_voice_detector_page_reports(tmp_path):
    (page,) = re.findall(
        r"^```html\n(.*?)^```", (ROOT / "docs" / "web.md").read_text(encoding="utf-8"), re.M | re.S
    )
    (tmp_path / "index.html").write_text(page, encoding="utf-8")
    pulsejit.compile(SHARED / "models" / "trained" / "silero_vad.onnx").export(tmp_path / "vad.wasm")
    with browser_on(tmp_path) as browser:
        browser.open("index.html")
        browser.click("#start")
        verdict = browser.run("""
        const verdict = document.querySelector("#verdict");
        while (!verdict.value) await new Promise((resolve) => setTimeout(resolve, 50));
        return verdict.value;""")
    assert re.fullmatch(r"\d+\.\d s: (speech|quiet)", verdict)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def op_table():
    def listed(names):
        return textwrap.fill(", ".join(f"`{name}`" for name in names), 116)

    return f"""# Ops

These are the ops that a model may use. `pulsejit inspect MODEL` names any others that it has. This page is
generated from the code. [NNEF](formats.md#reading) and [TFLite](formats.md#tflite) have lists of their own.

## ONNX

{listed(supported_ops())}

## Pointwise functions of `Graph.map`

{listed(sorted(FUNCTIONS))}
"""


def test_the_op_table_is_current():
    assert (ROOT / "docs" / "ops.md").read_text(encoding="utf-8") == op_table(), (
        "run PYTHONPATH=tests python tests/project/test_docs.py"
    )


if __name__ == "__main__":
    (ROOT / "docs" / "ops.md").write_text(op_table(), encoding="utf-8")
