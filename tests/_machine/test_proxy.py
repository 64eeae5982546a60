from tpucluster._machine.proxy import proxy_bypass


def test_only_a_proxy_that_grpc_obeys_is_bypassed():
    assert proxy_bypass({"HTTPS_PROXY": "p", "all_proxy": "p", "http_proxy": ""}, "a") == {}
    assert proxy_bypass({"https_proxy": "p", "no_proxy": "b, a"}, "a") == {}
    assert proxy_bypass({"grpc_proxy": "p", "no_proxy": "b,"}, "a") == {"no_grpc_proxy": "b,a"}
    both = {"http_proxy": "p", "no_proxy": "a", "no_grpc_proxy": ""}
    assert proxy_bypass(both, "a") == {"no_grpc_proxy": "a"}
