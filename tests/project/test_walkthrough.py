"""The listings in docs/architecture.md are what the compiler prints. Run this file to rewrite them."""

import re

from helpers.manual import ROOT, code_of

from pulsejit.artifact.machine import select
from pulsejit.compiler import stages

PAGE = ROOT / "docs" / "architecture.md"


def printed(stage):
    names = {}
    exec(code_of(PAGE), names)
    return stages.listing(names["graph"], stage, select("x86-64-v3", "x86_64-unknown-linux-gnu"), pulse=4)


def shown(stage):
    """Of the LLVM IR, only what does not change with LLVM's version."""
    if stage != "llvm":
        return printed(stage)
    step = re.search(r"^define [^\n]*@step\(.*?^}", printed(stage), re.M | re.S)[0]
    lines = re.findall(r"(?:urem|call) .*", step)
    return "\n".join(re.sub(r"%[\w.]+", "%_", line).replace("fastcc ", "") for line in lines)


def current_page():
    listing = re.compile(r"(<!-- (\w+) -->\n```text\n).*?^```", re.M | re.S)
    page, count = listing.subn(
        lambda match: f"{match[1]}{shown(match[2])}\n```", PAGE.read_text(encoding="utf-8")
    )
    assert count == len(stages.STAGES) - 1
    return page


def test_the_listings_are_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), (
        "run PYTHONPATH=tests python tests/project/test_walkthrough.py, and reread the text around each listing"
    )
    assert printed("optimized") == printed("pulsed")  # the one stage that the page leaves out


def test_the_files_that_the_page_names_exist():
    for path in re.findall(r"`(\w+/[\w/.]*)`", PAGE.read_text(encoding="utf-8")):
        assert (ROOT / "pulsejit" / path).exists() or (ROOT / path).exists(), path


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
