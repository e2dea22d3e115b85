"""The upstream MiniFASNet weights of Minivision's Silent-Face-Anti-Spoofing (Apache-2.0)."""

import hashlib
import os
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor

from mmsafas.errors import UserError
from mmsafas.formats.torch_files import read_tensors

BASE_URL = (
    "https://raw.githubusercontent.com/minivision-ai/Silent-Face-Anti-Spoofing/"
    "b6d5f04ad78778917853b25c778acef6d5626d15/resources/anti_spoof_models"
)
MAX_DOWNLOAD_BYTES, TIMEOUT_SECONDS = 8 * 2**20, 30


class Release(NamedTuple):
    """An upstream weight file, and the context crop that it was trained on."""

    file_name: str
    context: float
    sha256: str


RELEASES = {
    "V2": Release(
        "2.7_80x80_MiniFASNetV2.pth",
        2.7,
        "a5eb02e1843f19b5386b953cc4c9f011c3f985d0ee2bb9819eea9a142099bec0",
    ),
    "V1SE": Release(
        "4_0_0_80x80_MiniFASNetV1SE.pth",
        4.0,
        "84ee1d37d96894d5e82de5a57df044ef80a58be2b218b5ed7cdfd875ec2f5990",
    ),
}


def fetch_released_file(variant: str) -> Path:
    """Return the path of the weights of ``variant``, after verifying their checksum.

    If ``MMSAFAS_STARTER`` is set, the file must be in that directory. Otherwise it is downloaded to
    the user's cache, unless a valid copy is there.

    Raises:
        UserError: If the file is missing, cannot be downloaded, or has the wrong checksum.
    """
    file_name, _, sha256 = RELEASES[variant]
    directory = os.environ.get("MMSAFAS_STARTER")
    path = Path(directory or user_cache_path("mmsafas"), file_name).expanduser()
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == sha256:
        return path
    if directory:
        reason = "has the wrong sha256" if path.is_file() else "does not exist"
        raise UserError(f"MMSAFAS_STARTER is set, but {path} {reason}")
    import pooch  # slow to import, and not needed for a cached file

    url = f"{BASE_URL}/{file_name}"
    with FileLock(f"{path}.lock"):  # pooch checks the file again, so only one process downloads
        try:
            pooch.retrieve(url, sha256, file_name, path.parent, downloader=_download_file)
        except (OSError, HTTPException, ValueError) as error:
            remedy = "copy it to a directory, and set MMSAFAS_STARTER to that directory"
            raise UserError(f"cannot download {url} ({error}); {remedy}") from None
    return path


def _download_file(url: str, output_file: Any, *_: Any, **__: Any) -> None:
    """Download at most ``MAX_DOWNLOAD_BYTES``. pooch's own downloaders have no size limit."""
    Path(output_file).chmod(0o644)  # pooch's temporary file is readable only by its owner
    with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        Path(output_file).write_bytes(response.read(MAX_DOWNLOAD_BYTES))


def read_minifasnet(path: Path) -> dict[str, Tensor]:
    """Read an upstream weight file as a state dict for ``mmsafas.nn.MiniFASNet``."""
    if not isinstance(weights := read_tensors(path), dict):
        raise UserError(f"{path} does not contain a MiniFASNet state dict")
    return {str(key).removeprefix("module."): value for key, value in weights.items()}
