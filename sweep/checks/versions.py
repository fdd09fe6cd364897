"""Whether the installed libraries are ones that this package declares."""

import platform
import shlex
from importlib import metadata

from packaging.requirements import Requirement

from sweep.errors import SweepError

_SHOWN = ("torch", "ray", "optuna", "mlflow")


def check_versions() -> str:
    if not _installed("clsweep"):
        raise SweepError("clsweep is not installed. Run `pip install -e .` in its folder.")
    declared = map(Requirement, metadata.requires("clsweep") or ())
    needed = [each for each in declared if not each.marker or each.marker.evaluate({"extra": ""})]
    if unmet := [each for each in needed if not _is_met(each)]:
        found = ", ".join(f"{each.name} is {_installed(each.name) or 'missing'}" for each in unmet)
        command = shlex.join(
            ["pip", "install", *(f"{each.name}{each.specifier}" for each in unmet)]
        )
        raise SweepError(
            f"Some libraries are missing or have unsupported versions: {found}. Run `{command}`."
        )
    libraries = (f"{name} {_installed(name)}" for name in _SHOWN)
    return ", ".join([f"Python {platform.python_version()}", *libraries])


def _is_met(requirement: Requirement) -> bool:
    version = _installed(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def _installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
