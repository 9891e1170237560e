"""The examples in the docs."""

import re

from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [
        block
        for page in pages
        for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())
    ]


def commands(*programs):
    lines = (line for block in blocks("sh") for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line.split()[0] in programs]
