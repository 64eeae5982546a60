import pytest
from children import program

pytestmark = pytest.mark.spawns


def test_the_open_file_limit_is_raised_or_explained():
    assert program("low_file_limit").stderr == ""
