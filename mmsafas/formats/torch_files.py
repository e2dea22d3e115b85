"""Loading of torch's zip and legacy files, without executing any code that they contain."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from mmsafas.errors import UserError

_CONVERT_HINT = "a checkpoint of the SA-FAS authors' code goes through `mmsafas convert`"
_ZIP_SIGNATURE = b"PK\x03\x04"
#: The globals that a legacy file may use, besides the storage types that torch resolves itself.
_ALLOWED_GLOBALS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": torch.Size,
    "torch._utils._rebuild_tensor": torch._utils._rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    "_codecs.encode": str.encode,  # pickle's protocol 2 stores bytes with it
}


class _UnsafeGlobalError(Exception):
    """A pickle uses a global that is not allowed. The argument is its dotted name."""


def read_tensors(
    path: Path, stubs: Mapping[str, Any] | None = None, remedy: str = _CONVERT_HINT
) -> Any:
    """Load tensors and primitive values onto the CPU.

    Args:
        path: A file that ``torch.save`` wrote.
        stubs: Safe callables that replace additional pickled globals, by dotted name.
        remedy: The end of the error message for a rejected global.

    Raises:
        UserError: The file is missing or corrupt, or has any other pickled object.
    """
    if not path.is_file():
        raise UserError(f"there is no checkpoint {path}")
    with path.open("rb") as file:
        load_file = _load_zip_file if file.read(4) == _ZIP_SIGNATURE else _load_legacy_file
    try:
        return load_file(path, dict(stubs or {}))
    except _UnsafeGlobalError as name:
        raise UserError(f"{path} holds a pickled {name}, not loaded; {remedy}") from None
    except Exception:  # a corrupt file can raise any exception
        raise UserError(f"{path} is not a checkpoint, or is corrupt") from None


def _load_zip_file(path: Path, stubs: dict[str, Any]) -> Any:
    with safe_globals([(stub, name) for name, stub in stubs.items()]):
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            if unsafe_names := get_unsafe_globals_in_checkpoint(path):
                raise _UnsafeGlobalError(", ".join(sorted(unsafe_names))) from None
            raise


def _load_legacy_file(path: Path, stubs: dict[str, Any]) -> Any:
    """Load the format from before torch 1.6, which ``weights_only=True`` rejects."""
    allowed_globals = _ALLOWED_GLOBALS | stubs

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            dotted_name = f"{module.replace('__builtin__', 'builtins')}.{name}"
            if dotted_name not in allowed_globals:
                raise _UnsafeGlobalError(dotted_name)
            return allowed_globals[dotted_name]

    pickle_module = SimpleNamespace(
        __name__=__name__,
        Unpickler=Unpickler,
        load=lambda file, **options: Unpickler(file, **options).load(),
    )
    # From memory: with a real file, torch would first try to unpack it as a tar archive.
    return torch.load(io.BytesIO(path.read_bytes()), "cpu", pickle_module=pickle_module)
