"""Loopback servers and mocks for the tests of the service and the demo page."""

import re
import time
from contextlib import contextmanager
from threading import Event, Thread

import httpx

from mmsafas.deploy.web import server
from mmsafas.media.encoding import encode_jpeg
from tests.support import REPOSITORY, draw_portrait

SMALL_BUNDLE = REPOSITORY / "tests/formats/format1/bundle"
TOKEN = "a-secret-of-some-length"
CROP = encode_jpeg(draw_portrait(side=256))
LIVENESS = "/v1/liveness"

client = httpx.Client(trust_env=False, timeout=120)


@contextmanager
def run_app(app):
    """Serve ``app`` on a free port in a thread, and yield its URL."""
    listener, uvicorn = server.open_listener("127.0.0.1", [0]), server.create_server(app)
    thread = Thread(target=uvicorn.run, args=[[listener]], daemon=True)
    url = server.get_url(listener)
    thread.start()
    try:
        yield url
    finally:
        uvicorn.should_exit = True
        thread.join()


def get_metric(url, name):
    return float(re.search(rf"^{name} (.*)", client.get(f"{url}/metrics").text, re.M)[1])


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class BlockingInferencer:
    """An inferencer that blocks on one upload until ``release`` is set."""

    def __init__(self, inferencer, upload):
        self._inferencer, self._upload = inferencer, upload
        self.arrived, self.release = Event(), Event()
        self.uploads = []

    def __call__(self, source, **options):
        self.uploads += source if isinstance(source, tuple) else []
        if isinstance(source, bytes | tuple) and source in (self._upload, (self._upload,)):
            self.arrived.set()
            assert self.release.wait(120)
        return self._inferencer(source, **options)

    def __getattr__(self, name):
        return getattr(self._inferencer, name)
