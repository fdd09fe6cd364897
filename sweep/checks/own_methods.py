"""The contract's checks on users' own methods, before a sweep spends anything on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from clmodels.errors import Diverged, NoGradient
from clmodels.methods import make_method
from clmodels.own_code import describe
from clmodels.protocol import Protocol
from sweep.checks.child import Crashed, call_in_child
from sweep.keys.spec import Values
from sweep.worker.own_code import CodeBundle

if TYPE_CHECKING:
    from clmodels import Method

SECONDS_FOR_EACH = 120


def check_own_methods(
    code: CodeBundle, settings: Mapping[str, Values], scenario: str, *, on_gpu: bool
) -> list[str]:
    """Warnings for the methods with these references. A loss without a gradient is refused.

    Nothing else is, since the tiny network and images may be unlike what a method was made for.
    """
    timeout = SECONDS_FOR_EACH * len(settings)
    try:
        return call_in_child(_check_all, code, settings, scenario, on_gpu, timeout=timeout)
    except Crashed as error:
        return [f"The quick checks of {', '.join(settings)} {error}."]


def _check_all(
    code: CodeBundle, settings: Mapping[str, Values], scenario: str, on_gpu: bool
) -> list[str]:
    import torch

    from clmodels.testing.contract import CHECKS, follows_the_device
    from clmodels.testing.toy import TOY

    torch.set_num_threads(1)
    protocol, faults = TOY.replace(scenario=scenario), []
    checks = [check for check in CHECKS if on_gpu or check is not follows_the_device]
    with TemporaryDirectory() as folder:
        installed = code.install(Path(folder))
        with code.working_folder(Path(folder)):
            for reference, setting in settings.items():
                method = make_method(installed[reference], {}, protocol)
                prefix = f"{method.name}."
                own = {
                    k.removeprefix(prefix): v for k, v in setting.items() if k.startswith(prefix)
                }
                faults += _faults(replace(method, **own), protocol, checks)
    return faults


def _faults(
    method: "Method", protocol: Protocol, checks: Sequence[Callable[..., None]]
) -> list[str]:
    from clmodels.testing.toy import toy_run

    try:
        toy_run(method, protocol).finish()
    except NoGradient:
        raise
    except (Exception, SystemExit) as error:
        return [f"{method.name} fails on tiny tasks, so it was not checked: {describe(error)}"]
    found = []
    for check in checks:
        try:
            check(method, protocol)
        except AssertionError as error:
            found.append(str(error))
        except Diverged:
            continue
        except Exception as error:
            found.append(f"The check {check.__name__} of {method.name} ended in {describe(error)}")
    return list(dict.fromkeys(found))
