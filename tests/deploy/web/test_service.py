"""The service, over loopback connections."""

import asyncio
import json
import os
import re
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx
import pytest
from PIL import Image

from benchmarks.media import encode_video
from mmsafas.deploy import FASInferencer
from mmsafas.deploy.web import access, server, uploads
from mmsafas.deploy.web.batching import Batcher
from mmsafas.deploy.web.responses import LivenessResponse
from mmsafas.deploy.web.service import create_service
from mmsafas.deploy.web.workers import Workers
from mmsafas.media.encoding import encode_jpeg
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
from tests.inference.mock_faces import draw_frame
from tests.packages import link_packages
from tests.support import (
    REPOSITORY,
    SHARED,
    compose_frame,
    draw_moving_face,
    draw_portrait,
    run,
    write_video,
)

YUNET = SHARED / "yunet/face_detection_yunet_2023mar.onnx"


@pytest.fixture(scope="module")
def small_inferencer():
    return FASInferencer(SMALL_BUNDLE)


@pytest.fixture(scope="module")
def service(small_inferencer):
    with run_app(create_service(small_inferencer, cropped=True, max_upload_mb=2)) as url:
        yield url


def start_upload(url, length):
    """Send only the headers of a request, and return its connection."""
    connection = HTTPConnection(urlsplit(url).netloc, timeout=120)
    connection.request("POST", LIVENESS, headers={"Content-Length": length})
    return closing(connection)


def test_service_concurrent_clients_match_inferencer(inferencer, tmp_path):
    clip = write_video(tmp_path / "a.mp4", draw_moving_face(frames=3)).read_bytes()
    images = [
        encode_jpeg(compose_frame((draw_portrait(n, 200), 20 * n, 20), size=(320, 240)))
        for n in range(3)
    ]
    files = [
        *images,
        clip,
        encode_jpeg(compose_frame(size=(64, 64))),
        b"",
        images[0][:900],
        b"/etc/hosts",
    ]
    expected = [inferencer(file)[0] | {"input": "upload"} for file in files]
    assert [result["decision"] for result in expected[4:]] == ["no_face"] + ["error"] * 3
    assert len({result["live_score"] for result in expected[:4]} - {None}) == 4
    assert expected[0].keys() == LivenessResponse.model_fields.keys()
    curl_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    requests = [dict(content=file, headers=curl_headers) for file in files]
    requests += [dict(files={"any": ("活体.txt", file)}, data={"note": "x"}) for file in files]
    with run_app(create_service(inferencer, scores=True)) as url, ThreadPoolExecutor(8) as pool:
        responses = pool.map(
            lambda options: client.post(url + LIVENESS, **options).json(), requests
        )
        assert list(responses) == [
            r | {"live_score": pytest.approx(r["live_score"], abs=1e-5)} for r in expected * 2
        ]
        assert get_metric(url, 'mmsafas_decisions_total{decision="error"}') == 6


def test_service_attack_beside_face_or_long_clip_is_not_live_and_is_counted(mock_inferencer):
    two_faces = encode_video([draw_frame((0.95, 10), (0.25, 100, 50))] * 3)
    long_clip = encode_video([draw_frame((0.95, 10))] * 31, times=range(0, 9300, 300))
    with run_app(create_service(mock_inferencer)) as url:
        first, second = (
            LivenessResponse(**client.post(url + LIVENESS, content=upload).json())
            for upload in (two_faces, long_clip)
        )
        counts = [
            get_metric(url, f'mmsafas_decisions_total{{decision="{decision}"}}')
            for decision in ("multiple_faces", "error", "live")
        ]
    assert (first.decision, first.faces, first.detector) == ("multiple_faces", 2, "mtcnn")
    assert second.decision == "error" and "limit of 300 s" in second.reason
    assert counts == [1, 1, 0]


def test_service_by_default_omits_score(service, small_inferencer):
    (expected,) = small_inferencer(CROP, cropped=True)
    assert expected.pop("live_score") is not None
    assert client.post(service + LIVENESS, content=CROP).json() == expected | {"input": "upload"}


def test_service_large_form_stays_in_memory(service, monkeypatch):
    monkeypatch.setattr("tempfile.SpooledTemporaryFile.rollover", None)
    response = client.post(service + LIVENESS, files={"file": CROP + bytes(1_500_000)})
    assert response.json()["frames_scored"] == 1


@pytest.mark.parametrize(
    "options",
    [
        dict(files=[("a", CROP), ("b", CROP)]),
        dict(files={"file": (None, "text")}),
        dict(content=CROP, headers={"Content-Type": "multipart/form-data"}),
        dict(content=CROP, headers={"Content-Type": "multipart/form-data; boundary=x"}),
    ],
)
def test_service_form_without_exactly_one_file_returns_400(service, options):
    response = client.post(service + LIVENESS, **options)
    assert (response.status_code, response.json()["decision"]) == (400, "error")


def test_service_oversized_body_returns_413(service):
    with start_upload(service, 10**10) as connection:
        assert connection.getresponse().status == 413
    response = client.post(service + LIVENESS, content=iter([bytes(500_000)] * 5))
    assert response.status_code == 413 and "2 MB" in response.json()["reason"]
    assert get_metric(service, 'mmsafas_failures_total{status="413"}') == 2
    # Like urllib, this client sends the whole body before it reads the response.
    with closing(HTTPConnection(urlsplit(service).netloc)) as connection:
        connection.request("POST", LIVENESS, bytes(30_000_000), {"Connection": "close"})
        assert connection.getresponse().status == 413


def test_service_stalled_or_aborted_upload_frees_its_slot(service, monkeypatch):
    with start_upload(service, 1000):
        wait_until(lambda: get_metric(service, "mmsafas_pending") == 1)
    wait_until(lambda: get_metric(service, "mmsafas_pending") == 0)
    monkeypatch.setattr(uploads, "UPLOAD_TIMEOUT_SECONDS", 0.01)
    with start_upload(service, 1000) as connection:
        assert connection.getresponse().status == 408
    assert get_metric(service, "mmsafas_pending") == 0


def test_service_overload_returns_503_and_stays_healthy(small_inferencer):
    blocking = BlockingInferencer(small_inferencer, CROP)
    with run_app(create_service(blocking, cropped=True, max_pending=1)) as url:
        first = ThreadPoolExecutor().submit(client.post, url + LIVENESS, content=CROP)
        assert blocking.arrived.wait(120)
        rejected, health = client.post(url + LIVENESS, content=CROP), client.get(f"{url}/health")
        blocking.release.set()
        assert (rejected.status_code, rejected.headers["Retry-After"]) == (503, "1")
        assert health.json()["status"] == "ok" and first.result().status_code == 200
        assert client.post(url + LIVENESS, content=CROP).status_code == 200


def test_service_model_exception_returns_500(small_inferencer, monkeypatch):
    with run_app(create_service(small_inferencer, cropped=True)) as url:
        monkeypatch.setattr(small_inferencer, "forward", None)
        response = client.post(url + LIVENESS, content=CROP, headers={"Connection": "close"})
        assert (response.status_code, response.json()["decision"]) == (500, "error")
        assert get_metric(url, "mmsafas_pending") == 0


def test_batcher_limits_batches_and_isolates_a_failing_upload():
    batch_sizes, workers = [], Workers()
    workers.count = 1

    def predict_batch(batch):
        batch_sizes.append(len(batch))
        return [1 / len(upload) for upload in batch]

    async def predict_concurrently(sizes):
        batcher = Batcher(predict_batch, workers)
        return await asyncio.gather(
            *map(batcher.predict, map(bytes, sizes)), return_exceptions=True
        )

    sizes = [*range(20), 5_000_000, 1]
    error, *results = ThreadPoolExecutor().submit(asyncio.run, predict_concurrently(sizes)).result()
    assert isinstance(error, ZeroDivisionError) and results == [1 / size for size in sizes[1:]]
    assert batch_sizes == [16, *[1] * 16, 4, 1, 1]


@pytest.fixture
def started_servers(monkeypatch):
    """Record the app and the address of each ``mmsafas serve``, without listening."""
    servers = []
    monkeypatch.delenv(access.TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr(server, "open_listener", lambda host, ports: (host, *ports))
    monkeypatch.setattr(server, "run_server", lambda app, listener: servers.append((app, listener)))
    return servers


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "localhost.example", "0"])
def test_serve_non_loopback_host_requires_token(cli, started_servers, host):
    assert "needs a token" in cli("serve", SMALL_BUNDLE, "--host", host, fails=True)
    assert not started_servers


def test_serve_wrong_token_returns_401(cli, started_servers, monkeypatch):
    command = ("serve", SMALL_BUNDLE, "--cropped", "--host", "0.0.0.0")
    monkeypatch.setenv(access.TOKEN_VARIABLE, "short")
    assert "at least 16" in cli(*command, fails=True)
    monkeypatch.setenv(access.TOKEN_VARIABLE, TOKEN)
    cli(*command)
    monkeypatch.undo()
    with run_app(started_servers[0][0]) as url:
        for authorization in (b"none", TOKEN.encode(), f"Bearer {TOKEN}x".encode(), b"Bearer \xff"):
            headers = {"Authorization": authorization}
            assert client.post(url + LIVENESS, content=CROP, headers=headers).status_code == 401
            assert client.get(f"{url}/metrics", headers=headers).status_code == 401
        headers = {"Authorization": f"Bearer {TOKEN}", "Host": "door.example"}
        assert client.post(url + LIVENESS, content=CROP, headers=headers).status_code == 200
        assert client.get(f"{url}/health").status_code == 200


def test_serve_by_default_listens_on_loopback(cli, started_servers):
    cli("serve", SMALL_BUNDLE, "--cropped")
    assert started_servers[0][1] == ("127.0.0.1", 8000)


def test_serve_invalid_arguments_give_one_line_error(cli, service, monkeypatch):
    command = ("serve", SMALL_BUNDLE, "--cropped")
    assert "already in use" in cli(*command, "--port", urlsplit(service).port, fails=True)
    assert "0-65535" in cli(*command, "--port", 70000, fails=True)
    assert "above 0" in cli(*command, "--max-upload", 0, fails=True)
    monkeypatch.setitem(sys.modules, "mmsafas.deploy.web.service", None)
    assert "the extra `serve`" in cli(*command, fails=True)


def test_open_listener_connections_have_tcp_nodelay():
    listener = server.open_listener("127.0.0.1", [0])
    with listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as peer:
        assert peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_service_schema_fuzzing_finds_no_failure(small_inferencer, tmp_path):
    """Check for 500s, undocumented responses and unauthenticated access."""
    with run_app(create_service(small_inferencer, cropped=True, token=TOKEN)) as url:
        fuzz = ("-m", "schemathesis.cli", "run", f"{url}/openapi.json", "--max-examples=40")
        options = ("--seed=0", "--phases=coverage,fuzzing", "-H", f"Authorization: Bearer {TOKEN}")
        # An empty body gets status 200 and the decision `error`, like any unreadable file.
        excluded_checks = "--exclude-checks=negative_data_rejection"
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        output = run(
            sys.executable, *fuzz, *options, excluded_checks, cwd=tmp_path, env=environment
        )
    assert int(re.search(r"(\d+) generated", output)[1]) > 40


def test_service_docs_page_loads_offline(service, page):
    failed = []
    page.on("requestfailed", lambda request: failed.append(request.url))
    page.goto(f"{service}/docs")
    page.get_by_text("Classify an image or a video").wait_for()
    assert not failed


def link_light_install(site):
    """Link the documented light install's packages and their dependencies into ``site``."""
    guide = (REPOSITORY / "docs/installation.md").read_text().replace("\\\n", " ")
    link_packages(site, shlex.split(re.search(r"^pip install (numpy .*)", guide, re.M)[1]))
    assert not (site / "torch").exists()


def test_serve_light_install_writes_no_file_and_stops_gracefully(tmp_path):
    import pillow_heif

    site, home = tmp_path / "site", tmp_path / "home"
    site.mkdir(), home.mkdir()
    link_light_install(site)
    pillow_heif.from_pillow(Image.fromarray(draw_portrait(side=256))).save(tmp_path / "a.heic")
    clip = write_video(tmp_path / "a.mp4", [draw_portrait(side=256)] * 3)
    faces = ["--detector", "yunet", "--yunet", YUNET] if YUNET.exists() else ["--cropped"]
    # With -S, Python sees no installed package.
    command = [sys.executable, "-S", "-m", "mmsafas", "serve", SMALL_BUNDLE, "--port=0", *faces]
    environment = {"PYTHONPATH": str(site), "HOME": str(home), "TMPDIR": str(home)}
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    with subprocess.Popen(command, cwd=home, env=environment, **pipes) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Listening on http://127.0.0.1:"), line + process.stdout.read()
            url = line.split()[2]
            for file, frames in ((tmp_path / "a.heic", 1), (clip, 3)):
                response = client.post(url + LIVENESS, files={"file": file.read_bytes()})
                assert response.json()["frames_scored"] == frames
            broken = {"Content-Type": "multipart/form-data; boundary=x"}
            assert client.post(url + LIVENESS, content=CROP, headers=broken).status_code == 400
            with start_upload(url, len(CROP)) as connection:
                wait_until(lambda: get_metric(url, "mmsafas_pending") == 1)
                process.terminate()
                wait_until(lambda: is_closed(url))
                connection.send(CROP)
                assert json.load(connection.getresponse())["frames_scored"] == 1
            assert (process.wait(120), process.stdout.read()) == (0, "")
        finally:
            process.kill()
    assert not list(home.iterdir())


def is_closed(url):
    try:
        client.get(f"{url}/health")
    except httpx.TransportError:
        return True
    return False
