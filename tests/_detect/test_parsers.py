from unittest import mock

import pytest

from tpucluster._detect.parsers import parse_bounds, parse_host_list, parse_tpu_env


@pytest.mark.parametrize(
    "text",
    [
        "b,a,a",
        " b , a,a, ",
        "b\na\na\n",
        "\ufeffb,\r\na,\r\n\r\na\r\n",
        "b\ra\ra",
        '"b,a,a"',
        "'b', 'a', 'a'",
        "b:8471,a:8471,\u00a0a:8472",
        "vm:1:b,vm:2:a,vm:3:a",
    ],
)
def test_lists_as_people_write_them_keep_order_and_repeats(text):
    assert parse_host_list(text) == ("b", "a", "a")


@pytest.mark.parametrize(
    ("entry", "host"),
    [
        ("fd00::1", "fd00::1"),
        ("[fd00::1]", "fd00::1"),
        ("[fd00::1]:8471", "fd00::1"),
        ("unknown:unknown:fd00::1", "fd00::1"),
        ("::10.0.0.1", "10.0.0.1"),
        ("Job_0.svc.", "Job_0.svc."),
    ],
)
def test_entry_forms(entry, host):
    assert parse_host_list(entry) == (host,)


@pytest.mark.parametrize(
    "text",
    [
        "a,,b",
        ",a",
        "a,b c,d",
        "bad entry,a,b",
        "10.0.0.1 10.0.0.2",
        "job-0 job-1",
        "a;b",
        "10.0.0.256",
        "10.0.1",
        "503",
        "a:0",
        "a:99999",
        "a:80:90",
        "http://a:80",
        "$(reboot)",
        "a" * 64,
        "job-0.svc,could not find the other hosts",
        "could not find the other hosts,job-1.svc",
    ],
)
def test_one_bad_entry_is_an_error_and_not_prose(text):
    with pytest.raises(ValueError, match="entry") as caught:
        parse_host_list(text)
    assert "sentence" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "not set",
        "WARNING: no workers were found, set `TPU_WORKER_HOSTNAMES`, or libtpu.so may fail.",
        "Could not list the workers, sorry.",
    ],
)
def test_prose(text):
    with pytest.raises(ValueError, match="sentence"):
        parse_host_list(text)


def test_tpu_env_forms():
    text = "# note\r\nA: 'x:y'\r\nB: ''\nC: \"it\"\nD: 'two\n  lines'\nMEGASCALE_SLICE_ID: 1\n"
    assert parse_tpu_env(text) == {"A": "x:y", "B": "", "C": "it", "MEGASCALE_SLICE_ID": "1"}


@pytest.mark.parametrize(
    "text",
    [
        "<html>Error: 503</html>",
        "ERROR: backend unavailable",
        '{"error": "unavailable"}',
        "ACCELERATOR_TYPE: 'v4-32'\nMEGASC",
        "ACCELERATOR_TYPE: 'v4-32'\nMEGASCALE_NUM_SLICES: '1",
        "MEGASCALE_NUM_SLICES=2\nACCELERATOR_TYPE: 'v4-32'\n",
    ],
)
def test_an_error_page_or_a_stump_is_not_tpu_env(text):
    with pytest.raises(ValueError, match="KEY"):
        parse_tpu_env(text)


def test_bounds():
    assert [parse_bounds(text) for text in ("1,1,1", "2, 2, 4", "1,2,1,2")] == [1, 16, 4]
    for text in ("1,0,1", "2x2", "1,1,1,1,1"):
        with pytest.raises(ValueError, match="bounds"):
            parse_bounds(text)


def test_a_flood_of_bad_entries_is_refused_without_reading_it_all(monkeypatch):
    parse = mock.Mock(side_effect=ValueError)
    monkeypatch.setattr("tpucluster._detect.parsers._parse_entry", parse)
    with pytest.raises(ValueError, match="entry 1"):
        parse_host_list("," * 2**20)
    assert parse.call_count < 1000
