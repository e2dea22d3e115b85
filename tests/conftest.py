import shutil
from types import SimpleNamespace

import pytest

from mmsafas.cli import main
from mmsafas.engine import train
from mmsafas.prepare.synth import synthesize_corpus
from tests.support import PROJECTING, load_tiny_config, require_shared_data

pytest_plugins = ["tests.model_fixtures"]


@pytest.fixture(scope="session", autouse=True)
def disable_config_formatting():
    """Skip the slow formatter that a Runner applies to its config three times."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmengine.config.config.FormatCode", lambda text, **_: (text, False))
        yield


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """A small simulated data root, with a comma, a space and non-ASCII text in its name."""
    path = tmp_path_factory.mktemp("data") / "liveness, 活体 test"
    synthesize_corpus(path, subjects=6, takes=1, frames=3, workers=1)
    return path


@pytest.fixture(scope="session")
def finished(root, tmp_path_factory):
    """The `work_dir` of a finished run, which tests must not modify."""
    work_dir = tmp_path_factory.mktemp("finished")
    train(load_tiny_config(root, work_dir, PROJECTING))
    return work_dir


@pytest.fixture
def cli(capsys):
    """Run a command in this process. With ``fails=True``, return its one line of error."""

    def run_command(*arguments, fails=False):
        capsys.readouterr()
        if fails:
            with pytest.raises(SystemExit) as exit_info:
                main(list(map(str, arguments)))
            assert isinstance(exit_info.value.code, str) and "\n" not in exit_info.value.code
            return exit_info.value.code
        main(list(map(str, arguments)))
        captured = capsys.readouterr()
        return SimpleNamespace(out=captured.out, err=captured.err)

    return run_command


@pytest.fixture
def yunet():
    return require_shared_data("yunet/face_detection_yunet_2023mar.onnx")


@pytest.fixture(scope="session")
def hub_resnet():
    """The published ResNet-18 weights."""
    import timm

    try:
        return timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).state_dict()
    except OSError, RuntimeError:
        pytest.skip("huggingface.co cannot be reached")


@pytest.fixture(scope="module")
def chromium():
    """A function that starts a headless browser with extra flags, restricted to localhost."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("Chromium is not installed")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        launch = playwright.chromium.launch
        yield lambda *flags: launch(executable_path=program, args=[offline, *flags])


@pytest.fixture
def page(chromium):
    with chromium() as browser:
        yield browser.new_page()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """An empty directory that replaces the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "mmsafas"


@pytest.fixture
def mock_cuda(monkeypatch):
    """Make torch report a GPU that it has kernels for."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_arch_list", lambda: ["sm_90"])
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr("torch.cuda.get_device_name", lambda _: "Mock GPU")
