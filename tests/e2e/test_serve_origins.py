"""A web page cannot drive the server through its visitor's browser, unless its owner says so."""

import contextlib
import http.client

import pytest

from serving import receive, serve

BODY = {"prompt": [1], "max_tokens": 1}
APP = "http://app.example:3000"


@pytest.fixture(scope="module")
def command(snug, with_tokenizer):
    return [snug.path, "serve", with_tokenizer("llama"), "--threads", 1, "--device", "cpu"]


def preflight(server, origin):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        connection.request("OPTIONS", "/v1/completions", headers=headers)
        return receive(connection)


def test_by_default_other_sites_and_names_are_refused(command):
    with serve(command) as server:
        own = f"localhost:{server.port}"
        for headers in (
            {},
            {"Host": own},
            {"Host": "LOCALHOST."},
            {"Host": "[::1]:80"},
            {"Host": "10.0.0.2:80"},
            {"Host": "a.localhost"},
            {"Origin": server.url},
            {"Host": own, "Origin": f"http://{own}"},
            {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
        ):
            response = server.call("/v1/completions", BODY, **headers)
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, None), headers
        before = server.status()["prompt_tokens"]
        rebound = f"evil.example:{server.port}"
        for headers in (
            {"Host": rebound},
            {"Host": rebound, "Origin": f"http://{rebound}", "Sec-Fetch-Site": "same-origin"},
            {"Host": "localhost.evil.example"},
            {"Host": "127.0.0.1.evil.example"},
            {"Origin": APP},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
        ):
            option = "--allowed-hosts" if "Host" in headers else "--cors-allow-origin"
            for response in (
                server.call("/v1/completions", BODY, **headers),
                server.call("/status", **headers),
            ):
                assert (response.status, option in response.text) == (403, True), headers
        assert preflight(server, APP).status == 403
        assert server.status()["prompt_tokens"] == before


def test_allowed_origins_get_cors_and_still_need_the_key(command):
    options = (
        "--cors-allow-origin",
        APP,
        "--cors-allow-origin",
        "https://b.example",
        "--allowed-hosts",
        "llm.example",
    )
    with serve([*command, *options, "--api-key", "sesame"]) as server:
        key = {"Authorization": "Bearer sesame"}
        asked = preflight(server, APP)
        assert (asked.status, asked.headers["Access-Control-Allow-Origin"]) == (200, APP)
        assert "POST" in asked.headers["Access-Control-Allow-Methods"]
        assert "Authorization" in asked.headers["Access-Control-Allow-Headers"]
        for status, body, headers in (
            (200, BODY, key),
            (200, BODY | {"stream": True}, key),
            (400, {}, key),
            (401, BODY, {}),
        ):
            response = server.call("/v1/completions", body, Origin=APP, Host="llm.example:443", **headers)
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, APP)
        assert preflight(server, "https://b.example").status == 200
        assert preflight(server, "https://app.example:3000").status == 403
        assert server.call("/health", Host="other.example").status == 403


def test_any_origin_may_be_allowed(command):
    with serve(command, {"CORS_ALLOW_ORIGIN": "*"}) as server:
        assert server.call("/v1/completions", BODY, Origin=APP).headers["Access-Control-Allow-Origin"] == "*"


def test_an_empty_key_does_not_start_an_open_server(snug, with_tokenizer):
    refusal = snug.json("serve", with_tokenizer("llama"), "--port", 0, env={"API_KEY": ""}, status=2)
    assert "API_KEY is set, but empty" in refusal["error"]["message"]
