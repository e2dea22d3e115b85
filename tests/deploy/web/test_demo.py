"""The demo page in Chromium, with a mock camera that shows drawn faces."""

import re

import cv2
import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

from mmsafas.deploy.web import demo, server
from mmsafas.media.encoding import encode_jpeg
from tests.deploy.web.serving import BlockingInferencer, run_app
from tests.support import compose_frame, draw_moving_face, draw_portrait, write_video

expect.set_options(timeout=90_000)
SIZE = (320, 240)
FACE = compose_frame((draw_portrait(side=200), 20, 20), size=SIZE)
FACE_JPEG, EMPTY_JPEG = encode_jpeg(FACE), encode_jpeg(compose_frame(size=SIZE))
BLOCKING_JPEG = FACE_JPEG + b"slow"
DECISION_PATTERN = re.compile("^(Live|Spoof)$")

#: The lowest contrast of any visible text with its background, as WCAG defines it.
LOWEST_CONTRAST = """() => {
  const getLuminance = (color) => color.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const getBackground = (e) => {
    const color = getComputedStyle(e).backgroundColor;
    return color === "rgba(0, 0, 0, 0)" ? getBackground(e.parentElement) : color;
  };
  return Math.min(...[...document.body.querySelectorAll("*")]
    .filter((e) => e.checkVisibility() && !e.children.length && e.textContent.trim())
    .map((e) => getLuminance(getComputedStyle(e).color) / getLuminance(getBackground(e)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def blocking(inferencer):
    return BlockingInferencer(inferencer, BLOCKING_JPEG)


@pytest.fixture(scope="module")
def url(blocking):
    with run_app(demo.create_demo(blocking, "<b>mine</b>")) as url:
        yield url


@pytest.fixture(scope="module")
def browser(chromium, tmp_path_factory):
    """Launch a browser whose camera loops four seconds of a face and one second without it."""
    video = tmp_path_factory.mktemp("camera") / "film.y4m"
    frames = [
        cv2.cvtColor(f, cv2.COLOR_RGB2YUV_I420)
        for f in [FACE] * 20 + [compose_frame(size=SIZE)] * 5
    ]
    header = b"YUV4MPEG2 W%d H%d F5:1 Ip A1:1 C420jpeg\n" % SIZE
    video.write_bytes(header + b"".join(b"FRAME\n" + frame.tobytes() for frame in frames))
    camera = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={video}"]
    with chromium(*camera) as browser:
        yield browser


@pytest.fixture
def page(browser, url):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.goto(url)
        expect(page.locator("#model")).to_contain_text("Model: <b>mine</b>. It was trained on sim")
        yield page
    assert not errors


def upload_file(page, content, title, name="photo.jpg"):
    page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": content})
    expect(page.locator("#source")).to_have_text(name)
    expect(page.locator("#title")).to_have_text(title)


def assert_no_decision(page):
    assert "Probability" not in page.inner_text("#result") and page.is_hidden("#preview")
    assert page.get_attribute("body", "data-decision") not in ("live", "spoof")


def test_page_image_or_video_shows_inferencer_decision(page, inferencer, tmp_path):
    pillow_heif.from_pillow(Image.fromarray(FACE)).save(heic := tmp_path / "a.heic")
    (image := tmp_path / "<i>活体.jpg").write_bytes(FACE_JPEG)
    for file in (image, heic, write_video(tmp_path / "a.mp4", draw_moving_face(frames=3))):
        (result,) = inferencer(file)
        upload_file(page, file.read_bytes(), result["decision"].title(), file.name)
        assert f"Probability of live: {result['live_score']:.3f}" in page.inner_text("#notes")
        expect(page.locator("#preview")).to_have_js_property("naturalWidth", SIZE[0])


def test_page_failed_input_clears_previous_decision(page, blocking, tmp_path):
    (large := tmp_path / "large.jpg").write_bytes(bytes(50_000_001))
    upload_file(page, FACE_JPEG, DECISION_PATTERN)
    page.set_input_files("#file", large)
    expect(page.locator("#notes")).to_have_text("The upload exceeds the limit of 50 MB.")
    assert_no_decision(page)

    upload_file(page, FACE_JPEG, DECISION_PATTERN)
    upload_file(page, b"no picture", "Not judged", "notes.txt")
    assert_no_decision(page)

    upload_file(page, FACE_JPEG, DECISION_PATTERN)
    page.route("**/file", lambda route: route.abort(), times=1)
    upload_file(page, FACE_JPEG, "No answer", "lost.jpg")
    assert_no_decision(page)

    upload_file(page, FACE_JPEG, DECISION_PATTERN)
    page.evaluate("""() => {
      const dataTransfer = new DataTransfer();
      for (const name of "ab") dataTransfer.items.add(new File([name], name));
      dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }""")
    expect(page.locator("#notes")).to_have_text("Choose one file at a time.")
    assert_no_decision(page)


def test_page_new_input_aborts_pending_request(page, blocking):
    upload_file(page, FACE_JPEG, DECISION_PATTERN)
    upload_file(page, BLOCKING_JPEG, "Judging…", "slow.jpg")
    assert blocking.arrived.wait(90)
    assert_no_decision(page)
    with page.expect_event("requestfailed"):  # the aborted request's response cannot arrive
        page.set_input_files("#file", {"name": "b.jpg", "mimeType": "", "buffer": EMPTY_JPEG})
    blocking.release.set()
    expect(page.locator("#title")).to_have_text("No face to judge")


def test_page_any_theme_or_width_is_legible(page):
    upload_file(
        page,
        encode_jpeg(compose_frame((draw_portrait(side=60), 20, 20), size=(100, 100))),
        "Too poor to judge",
    )
    cause, remedy = page.locator("#notes li").all_inner_texts()
    assert cause.startswith("The face is too small") and remedy == "Move closer."
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        for decision in ("live", "spoof", "multiple_faces", "no_face"):
            page.evaluate("decision => document.body.dataset.decision = decision", decision)
            assert 4.5 <= page.evaluate(LOWEST_CONTRAST) <= 21
    upload_file(page, FACE_JPEG, DECISION_PATTERN, "long" * 40)
    for width, stacked in ((1280, False), (360, True)):
        page.set_viewport_size({"width": width, "height": 740})
        first, second = (page.locator(name).bounding_box() for name in ("#input", "#result"))
        assert (second["y"] >= first["y"] + first["height"]) == stacked
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_page_webcam_updates_decision(page):
    title, track = (
        page.locator("#title"),
        "document.querySelector('video').srcObject.getTracks()[0]",
    )
    page.context.grant_permissions(["camera"])
    page.get_by_role("button", name="Start the webcam").click()
    page.wait_for_function("""() => title.textContent === "Hold still"
      && !/Probability/.test(notes.textContent) && box.width.baseVal.value > 50""")
    page.wait_for_function("""() => /^(Live|Spoof)$/.test(title.textContent)
      && /Frames scored/.test(notes.textContent) && box.width.baseVal.value > 50""")
    expect(title).to_have_text("No face to judge")
    page.route("**/cameras/*", lambda route: route.abort())
    expect(title).to_have_text("No answer")
    assert_no_decision(page)
    page.unroute("**/cameras/*")
    expect(title).to_have_text(DECISION_PATTERN)

    upload_file(page, b"no picture", "Not judged")
    assert page.evaluate(f"{track}.readyState") == "ended" and page.is_hidden("video")
    page.get_by_role("button", name="Start the webcam").click()
    expect(page.locator("video")).to_be_visible()
    page.evaluate(f"{track}.dispatchEvent(new Event('ended'))")  # as when it is unplugged
    expect(page.locator("#notes")).to_contain_text("The camera has stopped.")
    assert_no_decision(page)


@pytest.mark.parametrize(
    ("devices", "expected_text"),
    [(0, "No camera was found."), (1, "This page may not use the camera.")],
)
def test_page_missing_or_denied_camera_shows_error(chromium, url, devices, expected_text):
    cameras = f"--use-fake-device-for-media-stream=device-count={devices}"
    with chromium(cameras, "--deny-permission-prompts") as other:
        page = other.new_page()
        page.goto(url)
        page.get_by_role("button", name="Start the webcam").click()
        expect(page.locator("#notes")).to_contain_text(expected_text)
        expect(page.locator("#webcam")).to_have_text("Start the webcam")


def test_demo_any_model_listens_on_loopback(cli, inferencer, monkeypatch):
    models, addresses = [], []
    monkeypatch.setattr(
        "mmsafas.cli.demo.load_inferencer", lambda a: models.append(a.model) or inferencer
    )
    monkeypatch.setattr(server, "open_listener", lambda host, ports: (host, ports[0]))
    monkeypatch.setattr(server, "run_server", lambda app, address: addresses.append(address))
    cli("demo")
    cli("demo", "bundle", "--port", 1234)
    assert models == ["starter", "bundle"]
    assert addresses == [("127.0.0.1", 7860), ("127.0.0.1", 1234)]


def test_open_listener_port_in_use_is_skipped():
    occupied = server.open_listener("127.0.0.1", [0])
    with occupied, server.open_listener("127.0.0.1", [occupied.getsockname()[1], 0]) as other:
        assert other.getsockname() != occupied.getsockname()
