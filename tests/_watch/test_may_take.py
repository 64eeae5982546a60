import asyncio
import datetime
import math
import time

import pytest

from tpucluster import ConfigurationError, may_take
from tpucluster._watch.movement import Movement, Runtime
from tpucluster._watch.timing import Limits


def is_excused(after=0):
    movement = Movement(Limits(stall_warn=300), Runtime())
    sign = movement.look(time.monotonic() + after)
    movement.close()
    return sign.is_excused


def test_the_longest_open_block_counts_and_only_for_that_long():
    with may_take(100):
        with may_take(datetime.timedelta(seconds=500)):
            assert (is_excused(400), is_excused(501)) == (True, False)
        assert (is_excused(90), is_excused(101)) == (True, False)
    assert not is_excused()


def test_it_decorates_functions_and_coroutines_and_ends_with_an_exception():
    @may_take(100)
    async def upload(name):
        await asyncio.sleep(0)
        return name, is_excused()

    assert (asyncio.run(upload("a")), upload.__name__) == (("a", True), "upload")
    assert may_take(100)(is_excused)(after=1)
    pytest.raises(ZeroDivisionError, may_take(100)(lambda: 1 / 0))
    assert not is_excused()


@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, "600", None, True, print])
def test_a_bad_value_is_named(value):
    error = str(pytest.raises(ConfigurationError, may_take, value).value)
    assert f"may_take() is {value!r}." in error
    assert "may_take(600)" in error
