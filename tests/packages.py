"""Minimal installations, made of links into the test environment."""

from importlib.metadata import distribution

from packaging.requirements import Requirement

from tests.support import REPOSITORY


def select_requirements(requirements, **environment):
    """Return the requirements whose markers hold, here or in ``environment``."""
    parsed = map(Requirement, requirements or ())
    return [r for r in parsed if not r.marker or r.marker.evaluate(environment)]


def link_packages(site, requirements):
    """Link mmsafas, ``requirements`` and all that they require into the directory ``site``."""
    pending, linked = select_requirements(requirements), set()
    while pending:
        package = distribution(pending.pop().name)
        if package.name not in linked:
            linked.add(package.name)
            pending += select_requirements(package.requires)
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(package.locate_file(top))
    (site / "mmsafas").symlink_to(REPOSITORY / "mmsafas")
