import asyncio
import contextlib
import datetime
import math
import time

import pytest

from tpucluster import ConfigurationError, may_take
from tpucluster._base.may_take import allowed_until


def is_excused(after=0):
    return allowed_until() > time.monotonic() + after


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


def test_a_generator_is_covered_until_its_last_item():
    @may_take(100)
    def shards():
        sent = yield is_excused()
        yield sent, is_excused()

    loader = shards()
    assert not is_excused()
    assert next(loader)
    assert loader.send("a") == ("a", True)
    assert list(loader) == []
    assert not is_excused()


def test_a_generator_that_it_cannot_cover_is_refused():
    async def shards():
        yield

    for function in (shards, contextlib.contextmanager(lambda: (yield))):
        error = pytest.raises(ConfigurationError, may_take(100), function).value
        assert "with tpucluster.may_take(...):` inside the function" in str(error)
