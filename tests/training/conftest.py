import pytest

from tests.support import sample


@pytest.fixture
def frames():
    return sample("ethanol_test", ":24")
