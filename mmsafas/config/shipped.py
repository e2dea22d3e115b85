"""The configs that are installed with the package."""

from pathlib import Path

from mmsafas.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
#: ``mmsafas/.mim`` in a wheel, the repository in a checkout.
SHIPPED = _PACKAGE / ".mim" if (_PACKAGE / ".mim").is_dir() else _PACKAGE.parent
CONFIGS = SHIPPED / "configs"


def list_configs() -> list[str]:
    """Return the names of the shipped configs, such as ``methods/erm``."""
    names = (path.relative_to(CONFIGS).with_suffix("") for path in CONFIGS.rglob("*.py"))
    return sorted(name.as_posix() for name in names if name.parts[0] != "_base_")


def find_config(name: str | Path) -> Path:
    """Return the path of a file or of a shipped config: ``erm``, ``configs/methods/erm.py``."""
    if Path(name).is_file():
        return Path(name)
    requested = Path(name).as_posix().removeprefix("configs/").removesuffix(".py")
    for shipped in list_configs():
        if requested in (shipped, Path(shipped).name):
            return CONFIGS / f"{shipped}.py"
    raise UserError(f"no config {str(name)!r}; `mmsafas configs` lists the shipped ones")
