from tpucluster._net.proxy import proxy_bypass, proxy_in_the_way


def test_only_a_proxy_that_grpc_obeys_is_bypassed():
    assert proxy_bypass({"HTTPS_PROXY": "p", "all_proxy": "p", "http_proxy": ""}, "a") == {}
    assert proxy_bypass({"https_proxy": "p", "no_proxy": "b, a"}, "a") == {}
    assert proxy_bypass({"grpc_proxy": "p", "no_proxy": "b,"}, "a") == {"no_grpc_proxy": "b,a"}
    both = {"http_proxy": "p", "no_proxy": "a", "no_grpc_proxy": ""}
    assert proxy_bypass(both, "a") == {"no_grpc_proxy": "a"}


def test_exemptions_are_suffixes_and_on_a_newer_jax_ranges():
    environ = {"https_proxy": "p", "no_proxy": ".SVC, 127.0.1.0/24"}
    assert proxy_in_the_way(environ, "job-0.svc") is None
    assert proxy_in_the_way(environ, "127.0.1.1", reads_ranges=True) is None
    assert (
        proxy_in_the_way(environ, "127.0.1.1")
        == proxy_in_the_way(environ, "svc.a")
        == "https_proxy"
    )
