import pytest

from ops.kernels import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def test_an_entry_is_built_once_and_kept_private(folder):
    assert cache.fetch("a", lambda: b"first") == b"first"
    assert cache.fetch("a", lambda: b"second") == b"first"
    assert cache.fetch("b", lambda: b"third") == b"third"
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0, 0]


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:-1] + b"!"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.fetch("a", lambda: b"first")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.fetch("a", lambda: b"second") == b"second"
    assert cache.fetch("a", lambda: b"third") == b"second"


def test_another_keys_entry_is_not_taken(folder):
    cache.fetch("a", lambda: b"first")
    (first,) = folder.iterdir()
    cache.fetch("b", lambda: b"second")
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert cache.fetch("b", lambda: b"third") == b"third"


def test_a_folder_that_others_can_write_to_is_not_trusted(folder):
    cache.fetch("a", lambda: b"planted")
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert cache.fetch("a", lambda: b"fresh") == b"fresh"


def test_an_unusable_folder_costs_only_a_warning(folder):
    folder.write_text("a file")
    with pytest.warns(RuntimeWarning, match=cache.FOLDER_VARIABLE):
        assert cache.fetch("a", lambda: b"fresh") == b"fresh"
