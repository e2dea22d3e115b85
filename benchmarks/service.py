"""The service on one core against the Python API, and its answers and memory over many requests."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from threading import local

import cv2
import numpy as np
import psutil

from benchmarks import fixtures
from benchmarks.harness import MMSAFAS, pin_to_one_core, print_row, time_side_by_side
from mmsafas.deploy import FASInferencer
from mmsafas.deploy.export.exporter import export
from mmsafas.faces.detection import require_yunet_weights

CLIENTS, PHOTOS_PER_ROUND, MIXED_REQUESTS = 32, 480, 10_000
TOKEN = "for-this-benchmark-alone"

# In a process of its own, so that its libraries size themselves to one core as the server's do.
PYTHON_API = """
import sys, pathlib
from mmsafas.deploy import FASInferencer
inferencer = FASInferencer(sys.argv[1])
photos = [pathlib.Path(path).read_bytes() for path in sys.argv[2:]]
for count in map(int, sys.stdin):
    print(len(inferencer(photos * (count // len(photos)))), flush=True)
"""


@contextmanager
def start_on_one_core(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with pin_to_one_core():
        process = psutil.Popen(
            list(map(str, command)), env=os.environ | {"MMSAFAS_TOKEN": TOKEN}, **pipes
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


class Clients:
    """HTTP clients with persistent connections, on the cores that the server does not use."""

    def __init__(self, server):
        self._address, self._thread_state = (
            server.stdout.readline().split()[2].partition("//")[2],
            local(),
        )
        spare = os.sched_getaffinity(0) - set(server.cpu_affinity()) or os.sched_getaffinity(0)
        self._pool = ThreadPoolExecutor(
            CLIENTS, initializer=os.sched_setaffinity, initargs=(0, spare)
        )

    def send_requests(self, requests):
        """Send each `(body, headers)`, and return each `(status, response_body)`."""
        self._thread_state = local()  # the server has closed the connections that were idle
        return list(self._pool.map(self._post_request, requests))

    def _post_request(self, request):
        if not hasattr(self._thread_state, "connection"):
            self._thread_state.connection = HTTPConnection(self._address)
        body, headers = request
        headers = {"Authorization": f"Bearer {TOKEN}"} | headers
        self._thread_state.connection.request("POST", "/v1/liveness", body, headers)
        response = self._thread_state.connection.getresponse()
        return response.status, json.load(response)


def run_suite(directory, args):
    export("starter", directory / "bundle", require_yunet_weights())
    measure_service(directory, directory / "bundle", args)


def measure_service(directory, bundle, args):
    rng, faces = np.random.default_rng(0), fixtures.load_portraits(args, 16)
    paths = [directory / f"{index}.jpg" for index in range(len(faces))]
    for path, face in zip(paths, faces, strict=True):
        cv2.imwrite(str(path), fixtures.add_noise(fixtures.make_selfie(face, (640, 480)), rng))
    photos = [path.read_bytes() for path in paths]
    serve = (*MMSAFAS, "serve", bundle, "--port", 0, "--scores", "--max-upload", 2)
    with start_on_one_core(*serve) as server:
        clients = Clients(server)
        with start_on_one_core(sys.executable, "-c", PYTHON_API, bundle, *paths) as api:
            measure_throughput(api, clients, photos)
        measure_endurance(
            server, clients, make_mixed_cases(directory, FASInferencer(bundle), faces, photos)
        )


def measure_throughput(api, clients, photos):
    def call_api():
        print(PHOTOS_PER_ROUND, file=api.stdin, flush=True)
        assert int(api.stdout.readline()) == PHOTOS_PER_ROUND

    def call_service():
        responses = clients.send_requests(
            [(photo, {}) for photo in photos] * (PHOTOS_PER_ROUND // len(photos))
        )
        assert (
            sum(response_body["frames_scored"] for _, response_body in responses)
            == PHOTOS_PER_ROUND
        )

    times = (1000 * time / PHOTOS_PER_ROUND for time in time_side_by_side(call_api, call_service))
    print_row(
        f"a 640x480 photo by the service, {CLIENTS} clients", *times, "ms", "against the Python API"
    )


def make_mixed_cases(directory, inferencer, faces, photos):
    """Return requests, each with its expected status and response body."""
    video = cv2.VideoWriter(
        str(directory / "a.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 25, (320, 240)
    )
    for shift in range(8):
        video.write(fixtures.make_selfie(faces[0], (320, 240), shift))
    video.release()
    clip = (directory / "a.mp4").read_bytes()
    images = [fixtures.make_selfie(face, (300 + 20 * n, 400)) for n, face in enumerate(faces[:12])]
    images += [np.full((240, 320, 3), 128, np.uint8), images[0] // 8]
    good = [*photos, clip, *(cv2.imencode(".jpg", image)[1].tobytes() for image in images)]
    bad = [b"", b"some text", random.Random(0).randbytes(100_000), clip[: len(clip) // 2]]
    bad += [photo[: len(photo) // 2] for photo in photos[:4]]
    form = {"Content-Type": "multipart/form-data; boundary=edge-of-the-file"}
    start = (
        b'--edge-of-the-file\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    )
    cases = []
    for file in good + 2 * bad:
        response_body = inferencer(file)[0] | {"input": "upload"}
        cases.append(((file, {}), 200, response_body))
        cases.append(((start + file + b"\r\n--edge-of-the-file--\r\n", form), 200, response_body))
    rejected = {
        400: (photos[0], form),
        401: (photos[0], {"Authorization": "Bearer wrong"}),
        413: (bytes(2_100_000), {}),
    }
    return cases + 5 * [
        (request, status, {"decision": "error"}) for status, request in rejected.items()
    ]


def measure_endurance(server, clients, cases):
    rng, outcomes, error_count, memory = random.Random(0), Counter(), 0, []
    for _ in range(10):
        selected = rng.choices(cases, k=MIXED_REQUESTS // 10)
        responses = clients.send_requests([request for request, *_ in selected])
        for (_, expected_status, expected), (status, response_body) in zip(
            selected, responses, strict=True
        ):
            outcomes[response_body["decision"] if status == 200 else status] += 1
            error_count += status != expected_status or not all(
                _is_close(response_body.get(key), value) for key, value in expected.items()
            )
        memory.append(round(server.memory_info().rss / 2**20))
    notes = f"{error_count} wrong of {dict(outcomes)}; MB after each tenth: {memory}"
    print_row(
        f"the service's memory after {MIXED_REQUESTS:,} mixed requests", 0, memory[-1], "MB", notes
    )
    assert not error_count


def _is_close(actual, expected):
    both_numbers = isinstance(actual, float) and isinstance(expected, float)
    return abs(actual - expected) < 1e-5 if both_numbers else actual == expected
