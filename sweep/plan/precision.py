"""What a launch says about bfloat16 on this machine's CPU. It can't see the CPUs of a cluster."""

from collections.abc import Iterable

from clmodels.data.features import FeatureCache
from clmodels.protocol import Protocol
from sweep.plan.job import Job, Plan
from sweep.plan.machines import Place

#: A narrower cnn spends too much of a step on other work than products.
_FEWEST_FILTERS = 64


def bf16_warnings(job: Job, place: Place) -> list[str]:
    if job.header.precision != "bf16" or not _trains_on_this_cpu(job, place):
        return []
    from clmodels.speed.devices import precision_warnings  # loads PyTorch

    return precision_warnings("cpu", "bf16")


def bf16_advice(plans: Iterable[Plan], place: Place) -> str | None:
    """Only for a new sweep, since a stored one keeps its precision."""
    jobs = (plan.job for plan in plans if not plan.stored)
    if not any(_trains_on_this_cpu(job, place) and _would_gain(job) for job in jobs):
        return None
    from clmodels.speed.devices import cpu_has_bf16  # loads PyTorch

    advice = "On this CPU, precision=bf16 is up to twice as fast, and changes the results a little."
    return advice if cpu_has_bf16() else None


def _trains_on_this_cpu(job: Job, place: Place) -> bool:
    return place.is_local and not place.has_gpu and job.where.device in ("auto", "cpu")


def _would_gain(job: Job) -> bool:
    protocol = job.header.protocol
    if job.backbone and protocol.pretrained:  # features that are in the cache cost nothing
        return job.backbone.runs_need_it or not FeatureCache(protocol.pretrained).folder.exists()
    return _is_large(protocol)


def _is_large(protocol: Protocol) -> bool:
    """Of a user's own network we can't tell."""
    network = protocol.network.casefold()
    if network == "cnn":
        return protocol.filters >= _FEWEST_FILTERS
    return network in ("resnet18", "resnet18-cifar", "resnet18-slim")
