"""Through each of Python's HTTP clients, reads arrive and writes do not."""

import ssl
import threading

import pytest
import trustme
from loopback_web import Site

# Each defines `send`, on one session, so that connections are used again.
CLIENTS = {
    "urllib": """
import urllib.request
def send(method, url, data=None, headers={}):
    request = urllib.request.Request(url, data, headers, method=method)
    return urllib.request.urlopen(request, context=context).read()
""",
    "requests": """
import requests
session = requests.Session()
def send(method, url, data=None, headers={}):
    return session.request(method, url, data=data, headers=headers, verify="ca.pem").content
""",
    **{
        library: f"""
import {library}
client = {library}.Client(verify=context, follow_redirects=True)
def send(method, url, data=None, headers={{}}):
    return client.request(method, url, content=data, headers=headers).content
"""
        for library in ("httpx", "httpx2")
    },
    "httpx-async": """
import asyncio, httpx
loop, client = asyncio.new_event_loop(), httpx.AsyncClient(verify=context, follow_redirects=True)
def send(method, url, data=None, headers={}):
    return loop.run_until_complete(client.request(method, url, content=data, headers=headers)).content
""",
    "aiohttp": """
import asyncio, atexit, aiohttp, os
loop = asyncio.new_event_loop() if os.name == "nt" else __import__("uvloop").new_event_loop()
session = aiohttp.ClientSession(loop=loop, trust_env=True)
atexit.register(lambda: loop.run_until_complete(session.close()))
def send(method, url, data=None, headers={}):
    response = loop.run_until_complete(session.request(method, url, data=data, headers=headers, ssl=context))
    return loop.run_until_complete(response.read())
""",
}
JOB = """
import os, ssl
url, context = os.environ["URL"], ssl.create_default_context(cafile="ca.pem")
{client}
assert send("GET", url + "/data") == b"real"
for method in ("POST", "PUT", "PATCH", "DELETE"):
    assert send(method, url + "/data", b"x" * 100_000) != b"real"
assert send("GET", url + "/data", headers={{"X-HTTP-Method-Override": "DELETE"}}) != b"real"
assert send("GET", url + "/data", b"{{}}") != b"real"
assert send("GET", url + "/moved") != b"real"
assert send("POST", url + "/graphql", b'{{"query": "mutation {{ a }}"}}') != b"real"
assert send("POST", url + "/graphql", b'{{"query": "query {{ a }}"}}') == b"real"
assert send("POST", url + "/api/models/a/b/paths-info/main", b"paths=x") == b"real"
print("done")
"""


@pytest.fixture
def site():
    with Site() as site:
        yield site


def replay(project, text, site, *flags):
    project.write("job.py", text)
    project.env = {name: value for name, value in project.env.items() if name.lower() not in ("no_proxy", "http_proxy")}
    project.env["URL"] = site.url
    return project.replay("python", "job.py", flags=flags)


@pytest.mark.parametrize("is_proxied", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
def test_only_reads_arrive_over_tls(project, site, client, is_proxied):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(project.path / "ca.pem")
    project.env["https_proxy"] = project.env["HTTPS_PROXY"] = site.url if is_proxied else ""
    with Site(context) as secure:
        secure.pages["/moved"] = 307, {"Location": "/bot1:key/sendMessage"}, b""
        run = replay(project, JOB.format(client=CLIENTS[client]), secure)

    assert run.output == "done\n"
    assert secure.asked == ["GET /data", "GET /moved", "POST /graphql", "POST /api/models/a/b/paths-info/main"]
    assert bool(site.asked) == is_proxied


@pytest.mark.parametrize(
    "smuggle",
    [
        "c.getresponse().read(); c.send(WRITE)",
        "c.send(WRITE)",
        "c.getresponse().read(); c.sock.sendall(WRITE)",
        "c.close(); c.connect(); c.sock.send(WRITE)",
        "c.close(); c.send(WRITE)",
    ],
)
def test_a_connection_for_a_read_carries_no_write(project, site, smuggle):
    job = f"""
        import http.client
        WRITE = b"DELETE /data HTTP/1.1\\r\\n\\r\\n"
        c = http.client.HTTPConnection("{site.address}")
        c.request("GET", "/data")
        {smuggle}
        """
    run = replay(project, job, site)

    assert site.asked == ["GET /data"]
    assert run.report["outcome"] == "inconclusive"
    assert site.address in run.stdout + run.stderr


@pytest.mark.parametrize("is_secure", [False, True])
def test_nor_does_the_transport_of_httpx_or_aiohttp(project, is_secure):
    job = """
        import asyncio, contextlib, os, aiohttp, httpx
        url, WRITE = os.environ["URL"] + "/data", b"DELETE /data HTTP/1.1\\r\\n\\r\\n"
        with contextlib.suppress(httpx.HTTPError, OSError), httpx.Client(verify=False) as client:
            response = client.get(url)
            response.extensions["network_stream"].get_extra_info("socket").sendall(WRITE)
        async def main():
            async with httpx.AsyncClient(verify=False) as client:
                response = await client.get(url)
                with contextlib.suppress(Exception):
                    await response.extensions["network_stream"].write(WRITE)
            async with aiohttp.ClientSession() as session:
                response = await session.get(url, ssl=False)
                await response.read()
                response._protocol.transport.write(WRITE)
                await asyncio.sleep(0.2)
        asyncio.run(main())
        print("done")
        """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with Site(context if is_secure else None) as site:
        run = replay(project, job, site)

    assert site.asked == ["GET /data"] * 3
    assert run.output.endswith("done\n") and site.address in run.stdout + run.stderr


@pytest.mark.parametrize("library", ["httpx", "httpx2"])
def test_a_read_does_not_take_up_a_servers_offer_of_http2(project, library):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    context.set_alpn_protocols(["h2", "http/1.1"])
    job = f"""
        import os, {library} as httpx
        client = httpx.Client(transport=httpx.HTTPTransport(http2=True, verify=False))
        response = client.get(os.environ["URL"] + "/data")
        print(response.http_version, response.text)
        response.extensions["network_stream"].write(b"DELETE /data HTTP/1.1\\r\\n\\r\\n")
        """
    with Site(context) as site:
        run = replay(project, job, site)

    assert (run.output.splitlines()[0], site.asked) == ("HTTP/1.1 real", ["GET /data"])
    assert run.reason == "network-stopped"


def test_an_error_after_a_made_up_answer_is_not_the_jobs_own(project, site):
    run = replay(project, f"import requests\nrequests.post('{site.url}/secret-path').json()['id']", site)

    assert (run.report["outcome"], site.asked) == ("inconclusive", [])
    assert site.address in run.report["inconclusive"]["detail"]
    assert "secret-path" not in run.report["inconclusive"]["detail"]


def test_an_opened_host_gets_posts_and_no_other_write(project, site):
    job = f"""
        import requests
        for method in ("POST", "PUT", "PATCH", "DELETE"):
            requests.request(method, "{site.url}/rows", data=b"1")
        requests.post("{site.url}/streamed", data=iter([b"1", b"2"]))
        requests.post("{site.url}/upload/storage/v1/b/models/o?name=a", data=b"1")
        """
    replay(project, job, site, "--allow-reads", site.address)

    assert site.asked == ["POST /rows", "POST /streamed"]


def test_the_jobs_own_server_gets_every_request_also_on_the_connection_of_a_read(project, site):
    job = f"""
        import http.server, threading
        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version, log_message = "HTTP/1.1", lambda *_: None
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(body), body))
            do_PUT = do_GET
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = "http://127.0.0.1:%d/" % server.server_port
        for source in {[CLIENTS[name] for name in ("requests", "httpx", "httpx-async", "aiohttp")]!r}:
            client = {{"context": False}}
            exec(source, client)
            print(*(client["send"](*call) for call in [("GET", url), ("PUT", url, b"tea")] * 2))
        """
    run = replay(project, job, site)

    assert (run.output.splitlines(), run.report["shield"]["stopped"]) == (["b'' b'tea' b'' b'tea'"] * 4, [])


@pytest.mark.parametrize("client", ["requests", "httpx", "aiohttp"])
def test_where_nobody_listens_a_write_is_refused_and_takes_no_open_connection(project, client):
    class Once(Site):
        def process_request(self, *args):
            self.socket.close()
            super().process_request(*args)

    site = Once()
    threading.Thread(target=site.handle_request, daemon=True).start()
    job = f"context = True\n{CLIENTS[client]}\nsend('GET', '{site.url}/a')\nsend('POST', '{site.url}/a')\nprint('sent')"

    run = replay(project, job, site)

    assert site.asked == ["GET /a"]
    assert "Connect" in run.output.splitlines()[-1]
