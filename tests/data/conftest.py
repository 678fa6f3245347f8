import pytest


@pytest.fixture
def xyz(tmp_path):
    """Write frames of one OH molecule, each given as (comment, extra columns, their values)."""

    def write(*frames, name="data.xyz"):
        text = ""
        for comment, columns, *values in frames:
            first, second = values or ("", "")
            properties = ":".join(filter(None, ["species:S:1:pos:R:3", columns]))
            text += f"2\nProperties={properties} {comment}\nO 0 0 0 {first}\nH 0 0 1 {second}\n"
        path = tmp_path / name
        path.write_text(text)
        return path

    return write
