"""Access without a token, HTTP clients, disconnects and timeouts, over loopback connections."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from threading import Event
from urllib.parse import urlsplit

import httpx
import pytest

from mmsafas.deploy import FASInferencer
from mmsafas.deploy.web.demo import create_demo
from mmsafas.deploy.web.service import create_service
from mmsafas.deploy.web.workers import Workers
from tests.deploy.web.serving import (
    CROP,
    LIVENESS,
    SMALL_BUNDLE,
    TOKEN,
    BlockingInferencer,
    client,
    get_metric,
    run_app,
    wait_until,
)

WEB = "mmsafas.deploy.web"


@pytest.fixture(scope="module")
def model():
    return FASInferencer(SMALL_BUNDLE)


@pytest.fixture(scope="module", params=["service", "demo"])
def upload_url(request, model):
    is_service = request.param == "service"
    app = create_service(model, cropped=True) if is_service else create_demo(model, "", True)
    with run_app(app) as url:
        yield url + (LIVENESS if is_service else "/file")


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=5)


def format_request(url, body=CROP, version="1.1"):
    _, host, path, *_ = urlsplit(url)
    head = f"POST {path} HTTP/{version}\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def send_request(url, **options):
    """Return the response's status."""
    with connect(url) as connection:
        connection.sendall(format_request(url, **options))
        return int(connection.recv(100).split()[1])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:3000"}, 200),
        ({"Host": "[::1]:80"}, 200),
        ({"Host": "door.example"}, 403),
        ({"Origin": "https://door.example"}, 403),
        ({"Forwarded": "for=192.0.2.7"}, 403),
        ({"X-Forwarded-For": "127.0.0.1"}, 403),
        ({"X-Forwarded-Proto": "https"}, 403),
        ({"X-Real-IP": "192.0.2.7"}, 403),
        ({"Via": "1.1 proxy"}, 403),
    ],
)
def test_access_without_token_rejects_proxy_headers(upload_url, headers, status):
    assert client.post(upload_url, content=CROP, headers=headers).status_code == status


def test_access_without_token_rejects_http_1_0(upload_url):
    assert [send_request(upload_url, version=version) for version in ("1.1", "1.0")] == [200, 403]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a socket's owner")
def test_access_without_token_rejects_another_account(upload_url, monkeypatch):
    uid = os.geteuid()
    with socket.socket() as connection:
        if uid == 0:
            os.fchown(connection.fileno(), 65534, -1)
        else:
            monkeypatch.setattr(os, "geteuid", lambda: uid + 1)
        connection.connect(("127.0.0.1", urlsplit(upload_url).port))
        connection.sendall(format_request(upload_url))
        assert connection.recv(100).split()[1] == b"403"


def test_access_without_token_rejects_remote_client_with_loopback_host(model):
    async def get_status(host):
        transport = httpx.ASGITransport(create_service(model, cropped=True), client=(host, 1))
        async with httpx.AsyncClient(transport=transport) as in_process:
            return (await in_process.post(f"http://localhost{LIVENESS}", content=CROP)).status_code

    with ThreadPoolExecutor(1) as pool:
        statuses = pool.map(asyncio.run, map(get_status, ["127.0.0.1", "192.0.2.7"]))
        assert list(statuses) == [200, 403]


@contextmanager
def run_nginx(upstream, directory):
    """Yield a client of a bare ``proxy_pass``, which listens on a socket in ``directory``."""
    if not (program := shutil.which("nginx")):
        pytest.skip("nginx is not installed")
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{module}_temp_path {module};" for module in modules)
    (directory / "nginx.conf").write_text(
        "daemon off; pid nginx.pid; events {}"
        f"http {{ access_log off; client_body_buffer_size 1m; {temporary}"
        f"server {{ listen unix:{directory}/s; location / {{ proxy_pass {upstream}; }} }} }}"
    )
    command = [program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: (directory / "nginx.pid").exists() or process.poll() is not None)
            yield httpx.Client(transport=httpx.HTTPTransport(uds=f"{directory}/s"), timeout=120)
        finally:
            process.terminate()


@pytest.mark.parametrize(("token", "status"), [(None, 403), (TOKEN, 200)])
def test_service_behind_nginx_needs_token(model, tmp_path_factory, token, status):
    with (
        run_app(create_service(model, cropped=True, token=token)) as url,
        run_nginx(url, tmp_path_factory.mktemp("nginx")) as proxy,
    ):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        response = proxy.post(f"http://localhost{LIVENESS}", content=CROP, headers=headers)
    assert response.status_code == status


@pytest.mark.parametrize("chunked", [False, True])
def test_upload_with_h2c_offer_is_scored(upload_url, chunked):
    """Send the headers of Java's HttpClient and of ``curl --http2``."""
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMA"}
    response = client.post(upload_url, content=iter([CROP]) if chunked else CROP, headers=offer)
    assert response.json()["frames_scored"] == 1


@contextmanager
def run_blocked_service(model, monkeypatch):
    """Yield the URL and the inferencer of a service whose only thread blocks on ``CROP``."""
    monkeypatch.setattr("cv2.getNumberOfCPUs", lambda: 1)
    blocking = BlockingInferencer(model, CROP)
    with run_app(create_service(blocking, cropped=True, max_pending=2)) as url:
        try:
            yield url, blocking
        finally:
            blocking.release.set()


def test_abandoned_requests_free_their_slots_and_are_not_scored(model, monkeypatch):
    with run_blocked_service(model, monkeypatch) as (url, blocking):
        with connect(url) as scoring, connect(url) as queued:
            scoring.sendall(format_request(url + LIVENESS))
            assert blocking.arrived.wait(120)
            queued.sendall(format_request(url + LIVENESS, b"abandoned"))
            wait_until(lambda: get_metric(url, "mmsafas_pending") == 2)
        wait_until(lambda: get_metric(url, "mmsafas_pending") == 0, timeout=20)
        blocking.release.set()
        assert client.post(url + LIVENESS, content=b"last").status_code == 200
        assert blocking.uploads == [CROP, b"last"]
        assert get_metric(url, 'mmsafas_failures_total{status="499"}') == 2


def test_scoring_past_timeout_returns_504_and_drops_queued_uploads(model, monkeypatch):
    with run_blocked_service(model, monkeypatch) as (url, blocking):
        with monkeypatch.context() as patch:
            patch.setattr(f"{WEB}.uploads.SCORING_TIMEOUT_SECONDS", 0.05)
            for body in (CROP, b"queued"):
                response = client.post(url + LIVENESS, content=body, timeout=20)
                assert (response.status_code, response.json()["decision"]) == (504, "error")
        assert get_metric(url, "mmsafas_pending") == 0
        blocking.release.set()
        assert client.post(url + LIVENESS, content=b"last").status_code == 200
        assert blocking.uploads == [CROP, b"last"]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"POST /v1/liveness HTTP/1.1\r\nHo",
        b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGE",
        b"POST /v1/liveness HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n",
    ],
    ids=["nothing", "partial-headers", "partial-second-request", "rejected-upload"],
)
def test_idle_connection_is_closed(model, monkeypatch, data):
    monkeypatch.setattr(f"{WEB}.server.IDLE_TIMEOUT_SECONDS", 0.1)
    with run_app(create_service(model, cropped=True)) as url, connect(url) as connection:
        connection.sendall(data)
        with suppress(ConnectionError):
            while connection.recv(1000):  # raises TimeoutError if it stays open
                connection.sendall(b"T")  # cancels uvicorn's own timeout


def test_idle_timeout_spares_request_in_progress(model, monkeypatch):
    monkeypatch.setattr(f"{WEB}.server.IDLE_TIMEOUT_SECONDS", 0.5)
    with (
        run_blocked_service(model, monkeypatch) as (url, blocking),
        closing(HTTPConnection(urlsplit(url).netloc, timeout=120)) as active,
    ):
        active.request("POST", LIVENESS, CROP)
        with connect(url) as idle:  # opened later, so its timer fires later
            assert idle.recv(1) == b""
        blocking.release.set()
        assert active.getresponse().status == 200


@pytest.mark.parametrize("path", ["/file", "/cameras/door"])
def test_demo_abandoned_request_frees_its_slot(model, monkeypatch, path):
    workers, release = Workers(), Event()
    monkeypatch.setattr(f"{WEB}.demo.Workers", lambda: workers)
    for _ in range(workers.count):
        workers._threads.submit(release.wait)
    with run_app(create_demo(model, "model", cropped=True)) as url:
        try:
            with connect(url) as connection:
                connection.sendall(format_request(url + path))
                wait_until(lambda: workers.pending == 1)
            wait_until(lambda: workers.pending == 0, timeout=20)
        finally:
            release.set()
