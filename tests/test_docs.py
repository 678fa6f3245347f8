import re

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["ops.md", "kernels.md", "prediction.md"])
def test_the_examples_run(page, molecule_model, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert examples(page)
    namespace = {}
    for example in examples(page):
        exec(example.replace("runs/demo/model.safetensors", molecule_model.as_posix()), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (name or page.name)).read_text(errors="replace")  # it may be an image
        headings = [each.lower().replace(" ", "-") for each in re.findall(r"^#+ (.*)", text, re.MULTILINE)]
        assert not anchor or anchor in headings
