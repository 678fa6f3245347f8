"""A program that follows the released manual keeps working."""

import subprocess

import pytest

from tests import manual
from tests.support import ROOT

RELEASE = "494f37b"


def git(*arguments):
    try:
        return subprocess.check_output(["git", *arguments], cwd=ROOT, encoding="utf-8")
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"the git history, with the manual of {RELEASE}, is absent")


def test_every_example_is_still_in_the_manual_or_still_runs(tmp_path, monkeypatch, molecule_model):
    """test_docs.py and the engines' tests run today's examples, but for benchmarks and launchers of ranks."""
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    today = {each for page in pages for each in manual.examples(page.read_text())}
    names = git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs").split()
    released = {
        name: manual.examples(git("show", f"{RELEASE}:{name}")) for name in names if name.endswith(".md")
    }
    assert len(released) == 22
    for name, found in released.items():
        if changed := {*found} - today:
            others = [
                code for kind, code in changed if kind != "python" and not code.startswith("forcefield ")
            ]
            assert not others, f"{name} has examples that cannot be run here, so the manual must keep them"
            (folder := tmp_path / name).mkdir(parents=True)
            monkeypatch.chdir(folder)
            manual.furnish(demo=molecule_model)
            assert not any(manual.run(found)["statuses"]), name
