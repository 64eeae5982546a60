import pytest

from tpucluster._base.text import printable, whole_number


@pytest.mark.parametrize("text", ["1_0", "\u0663", "1.0", "0x1", "9" * 5000, "1 2"])
def test_numbers_are_plain(text):
    with pytest.raises(ValueError, match="whole number"):
        whole_number(text)


def test_printable_is_one_short_line():
    assert printable("a\n\x1b[31m\udcff\u202e") == r"a\n\x1b[31m\udcff\u202e"
    assert printable("x" * 1000, 10) == "xxxxxxx..."
