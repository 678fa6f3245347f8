"""Outputs appear whole, in the place and with the mode that the user gave them, and leave nothing behind."""

import errno
import fcntl
import os
import signal
import stat
from pathlib import Path

import pytest

from forcefield.data.writing import refuse_overwriting
from forcefield.errors import InputError
from forcefield.storage.files import replacing, write_text
from forcefield.storage.locking import lock
from tests.support import SAMPLES, started, wait_for

STALLING = """
import pathlib, sys, time
from forcefield.storage.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    pathlib.Path(sys.argv[2]).touch()
    for _ in range(2000):  # Python handles a signal that comes just before a sleep only after it
        time.sleep(0.1)
"""


def test_a_link_is_written_through_and_a_mode_is_kept(tmp_path):
    link, target = tmp_path / "link", tmp_path / "target"
    link.symlink_to("target")
    write_text(link, "first")
    target.chmod(0o600)
    write_text(link, "second")
    assert link.is_symlink() and (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (
        "second",
        0o600,
    )
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text(tmp_path / "pipe", "text")
    assert os.read(reader, 9) == b"text" and (tmp_path / "pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_writer_that_is_ended_leaves_no_partial_file(tmp_path, number):
    output = tmp_path / "out" / "a [1].xyz"
    output.parent.mkdir()
    output.write_text("old")
    with started("-c", STALLING, output, tmp_path / "ready") as process:
        wait_for((tmp_path / "ready").exists, process)
        process.send_signal(number)
        assert process.wait(60) == -number and output.read_text() == "old"
    if number == signal.SIGKILL:
        write_text(output, "again")
    assert [*output.parent.iterdir()] == [output]


def test_two_writers_of_one_file_both_succeed(tmp_path):
    with replacing(tmp_path / "a") as scratch:
        scratch.write_text("slow")
        write_text(tmp_path / "a", "quick")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["slow"]


@pytest.mark.parametrize(
    "output", ["nope/../in.xyz", "link.xyz", "nope/../hard.xyz", "here/a/b/../../in.xyz"]
)
def test_an_input_under_another_spelling_is_refused(tmp_path, command, molecule_model, output):
    source = tmp_path / "in.xyz"
    source.write_bytes(content := (SAMPLES / "aspirin.xyz").read_bytes())
    (tmp_path / "link.xyz").symlink_to(source)
    (tmp_path / "hard.xyz").hardlink_to(source)
    (tmp_path / "here").symlink_to(".")
    model = ["--model", molecule_model]
    for words in (["convert"], ["predict", *model], ["select", "--count", 1, *model], ["assess", *model]):
        status, _, messages = command(*words, source, "--output", tmp_path / output)
        assert status == 2 and "also an input" in messages
    assert source.read_bytes() == content and len([*tmp_path.iterdir()]) == 4


def test_a_file_of_a_deepmd_folder_is_an_input(tmp_path):
    (tmp_path / "coord.raw").touch()
    (tmp_path / "earlier.xyz").touch()
    (tmp_path / "out.xyz").symlink_to("coord.raw")
    refuse_overwriting(tmp_path / "earlier.xyz", [tmp_path])
    with pytest.raises(InputError, match="also an input"):
        refuse_overwriting(tmp_path / "out.xyz", [tmp_path])


def test_labels_under_another_spelling_are_not_replaced_by_picks(tmp_path, command, molecule_model):
    (tmp_path / "done.xyz").write_bytes((SAMPLES / "ethanol_test.xyz").read_bytes())
    arguments = ["--model", molecule_model, "--count", 1, SAMPLES / "aspirin.xyz"]
    status, _, messages = command("select", *arguments, "--output", tmp_path / "nope/../done.xyz")
    assert status == 2 and "is not replaced" in messages


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_folder_is_locked_and_written_without_flock(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    lock(tmp_path).release()  # the folder may have been used where flock works
    monkeypatch.setattr(fcntl, "flock", refuse)
    held = lock(tmp_path)
    write_text(tmp_path / "a", "text")
    with pytest.raises(InputError, match="Another run") as caught:
        lock(tmp_path)
    marker = Path(held.lock_file)
    assert f"delete {marker}." in str(caught.value)
    pid, host, *rest = marker.read_text().splitlines()
    held.release()

    with started("-c", "") as gone:
        gone.wait()
    marker.write_text("\n".join([str(gone.pid), host, *rest, ""]))
    lock(tmp_path).release()
    marker.write_text("\n".join([pid, "another-node", *rest, ""]))
    with pytest.raises(InputError, match=f"delete {marker}"):
        lock(tmp_path)
