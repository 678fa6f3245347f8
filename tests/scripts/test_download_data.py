"""Every run names a mirror on loopback, so no test reaches the network."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from scripts import download_data

FIRST = "acac/isolated_atoms.xyz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requests.append(name)
        if name not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content) + self.server.withheld_bytes))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.withheld_bytes = {}, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run(url, output):
    command = [sys.executable, download_data.__file__, "--mirror", url, "--output", output]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "Traceback" not in result.stderr
    return result


def saved(folder: Path):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_downloads_only_what_is_missing_or_damaged(mirror, tmp_path, monkeypatch, capsys):
    contents = {name: name.encode() * 1000 for name in ("a.xyz", "b.xyz", "c.xyz")}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    dataset = download_data.Dataset("The credit.", mirror.url + "/unused", checksums)
    monkeypatch.setattr(download_data, "DATASETS", {"toy": dataset})
    mirror.files = {f"toy/{name}": content for name, content in contents.items()}
    arguments = ["--mirror", mirror.url + "/", "--output", str(tmp_path / "new folder")]

    assert download_data.main(arguments) == 0
    assert saved(tmp_path / "new folder") == mirror.files
    assert "The credit." in capsys.readouterr().out

    (tmp_path / "new folder/toy/b.xyz").write_text("damaged")
    (tmp_path / "new folder/toy/c.xyz").unlink()
    mirror.requests.clear()
    assert download_data.main(arguments) == 0
    assert mirror.requests == ["toy/b.xyz", "toy/c.xyz"]
    assert saved(tmp_path / "new folder") == mirror.files


def test_the_published_files_pass_their_checksums(mirror, tmp_path, shared):
    sources = json.loads((shared / "data/sources.json").read_text())
    mirror.files = {name: (shared / "data" / name).read_bytes() for name in sources}
    assert run(mirror.url, tmp_path).returncode == 0
    assert saved(tmp_path) == mirror.files
    addresses = {
        f"{dataset.address}/{name}"
        for dataset in download_data.DATASETS.values()
        for name in dataset.checksums
    }
    assert addresses == {source["url"] for source in sources.values()}


@pytest.mark.parametrize(
    ("files", "withheld_bytes", "cause"),
    [
        ({FIRST: b"corrupt"}, 0, "has the checksum"),
        ({FIRST: b"half"}, 4, "cut off after 4 of 8 bytes"),
        ({}, 0, "HTTP status 404"),
        ({FIRST: bytes(download_data.LARGEST_FILE_BYTES)}, 0, "far larger"),
    ],
)
def test_a_bad_response_is_reported_and_changes_no_file(mirror, tmp_path, files, withheld_bytes, cause):
    mirror.files, mirror.withheld_bytes = files, withheld_bytes
    (tmp_path / "acac").mkdir()
    (tmp_path / FIRST).write_bytes(b"earlier")
    result = run(mirror.url, tmp_path)
    assert result.returncode == 1
    assert FIRST in result.stderr and cause in result.stderr
    assert saved(tmp_path) == {FIRST: b"earlier"}


def test_an_output_that_is_a_file_is_refused(mirror, tmp_path):
    (tmp_path / "file").touch()
    result = run(mirror.url, tmp_path / "file")
    assert result.returncode == 2
    assert "--output" in result.stderr


def test_a_mirror_that_is_no_web_address_is_refused(tmp_path):
    result = run(str(tmp_path), tmp_path)
    assert result.returncode == 2
    assert "http://" in result.stderr
