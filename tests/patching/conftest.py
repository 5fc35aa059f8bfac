import pytest

from tests.patching.toy import Toy


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)
