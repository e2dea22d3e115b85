"""Import of user modules, and detection of their exceptions, which keep their traceback."""

from importlib import import_module
from traceback import walk_tb

from mmsafas.errors import UserError

#: The user's modules: their script or notebook, and each imported plugin with its submodules.
_USER_MODULES = {"__main__"}


def import_plugin(name: str) -> None:
    """Import the module ``name``. Raise ``UserError`` only if there is no such module."""
    if not name or name.startswith("."):
        raise UserError(f"a plugin is an absolute module name, got {name!r}")
    if name.partition(".")[0] != "mmsafas":
        _USER_MODULES.add(name)
    try:
        import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise UserError(f"there is no module {name!r}; add its directory to PYTHONPATH") from None


def is_user_code_error(error: BaseException) -> bool:
    """Return whether ``error`` passed through the user's code on its way to the caller."""
    modules = {frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)}
    # torch._utils re-raises a data worker's exception, with its traceback in the message.
    prefixes = tuple(f"{name}." for name in (*_USER_MODULES, "torch._utils"))
    return not isinstance(error, UserError) and any(f"{m}.".startswith(prefixes) for m in modules)
