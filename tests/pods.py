"""Generated healthy pods."""

import contextlib
import os
from unittest import mock

from hypothesis import strategies as st
from platforms import KUBERNETES, gce, megascale

names = st.from_regex(r"[a-z][a-z0-9-]{0,8}[0-9]\.svc", fullmatch=True)
addresses = st.builds("127.0.{}.{}".format, st.integers(0, 255), st.integers(1, 254))


@st.composite
def pods(draw, gce_hosts=addresses | names):
    """Each host of a healthy pod, in rank order, as (variables, attributes)."""
    on_gke = draw(st.booleans())
    size, slices = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    listed = st.lists(names if on_gke else gce_hosts, min_size=size, max_size=size)
    lists = [draw(listed) for _ in range(slices)]
    coordinator = lists[0][0] + draw(st.sampled_from(["", ":8080"]))
    has_megascale, in_variables = slices > 1 or draw(st.booleans()), draw(st.booleans())
    hosts = []
    for slice_id, members in enumerate(lists):
        mega = megascale(slice_id, slices, coordinator) if has_megascale else {}
        for worker in range(size):
            if on_gke:
                own = {"TPU_WORKER_HOSTNAMES": ",".join(members), "TPU_WORKER_ID": str(worker)}
                hosts.append(({**KUBERNETES, **own, **mega}, {"tpu-env": "ZONE: 'a'\n"}))
                continue
            endpoints = ",".join(f"vm:{n}:{member}" for n, member in enumerate(members))
            attributes = gce(worker, size, endpoints=endpoints, **({} if in_variables else mega))
            hosts.append((mega if in_variables else {}, attributes))
    return hosts


@contextlib.contextmanager
def being(host, server):
    variables, server.attributes = host
    with mock.patch.dict(os.environ, variables):
        yield
