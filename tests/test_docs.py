import re
import shlex

import pytest

from forcefield.learning import loop
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["ops.md", "kernels.md", "prediction.md", "trust.md"])
def test_the_examples_run(page, molecule_model, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert examples(page)
    namespace = {}
    for example in examples(page):
        exec(example.replace("runs/demo/model.safetensors", molecule_model.as_posix()), namespace)


def test_the_tutorial_runs_in_short_form(tmp_path, monkeypatch, command):
    pytest.importorskip("tblite")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop, "_ROUNDS", 2)
    (tmp_path / "data").symlink_to(ROOT / "data")
    text, namespace, statuses = (ROOT / "docs" / "learning.md").read_text(), {}, []
    shorter = {
        "max_labels=200": "max_labels=16",
        "minutes=10": "minutes=0.01",
        "seconds 40": "seconds 0",
        "20_000": "60",
        "uncertainty=0.5": "uncertainty=1e9",
    }
    for long, short in shorter.items():
        assert long in text
        text = text.replace(long, short)
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, namespace)
        else:
            statuses.append(command(*shlex.split(code)[1:])[0])
    assert namespace["outcome"].labels == 16 and statuses == [1, 0]  # so brief a training must be found unfit
    assert (tmp_path / "runs" / "next.xyz").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (name or page.name)).read_text(errors="replace")  # it may be an image
        headings = [
            re.sub("[`,]", "", each).lower().replace(" ", "-")
            for each in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings
