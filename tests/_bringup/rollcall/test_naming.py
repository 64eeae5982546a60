from dataclasses import replace

from tpucluster import Cluster
from tpucluster._bringup.rollcall.naming import RankNames, as_absent


def names(ranks, size, slices=1, count=None, **changes):
    cluster = Cluster(
        environment="gce",
        coordinator_address="first:1",
        num_processes=count or size * slices,
        process_id=1,
        num_slices=slices,
        slice_id=slices - 1,
        hosts=tuple(f"h{n}" for n in range(size)),
    )
    return RankNames(replace(cluster, **changes), "first").list(as_absent(ranks))


def test_few_are_named_singly():
    assert names([2, 3], 4) == "worker 2 (h2), worker 3 (h3)"
    assert names([0, 1, 3], 2, 2) == (
        "slice 0 worker 0 (first), slice 0 worker 1, slice 1 worker 1 (h1)"
    )


def test_many_are_named_in_ranges():
    assert names(range(1, 32), 32) == "workers 1-31 (h1 ... h31)"
    assert names(range(1, 12_498), 250, 50) == (
        "slice 0 workers 1-249, all of slices 1-48, slice 49 workers 0-247 (h0 ... h247)"
    )


def test_thousands_of_scattered_ranks_stay_short():
    text = names(range(1, 12_500, 2), 250, 50)
    assert text.endswith("slice 0 worker 31 and 6234 more")
    assert len(text) < 400


def test_an_overridden_count_or_id_names_no_address():
    assert names([2], 4, count=5) == names([2], 4, slice_id=None) == "process 2"
