import pytest

from forcefield.cli import main


@pytest.fixture
def command(capsys):
    """Gives the exit status, the output and the messages."""

    def command(*arguments):
        status = main([str(each) for each in arguments])
        return status, *capsys.readouterr()

    return command
