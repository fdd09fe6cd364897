"""What a reader needs to repeat a sweep, or to see why a repeat differs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from clmodels.options import options_of
from clmodels.protocol import Protocol
from sweep.keys.spelling import spell
from sweep.report.findings import Findings, MethodFindings
from sweep.report.text import counted
from sweep.store.records import Range


def provenance(findings: Findings) -> dict[str, list[str]]:
    """Lines of text, by heading."""
    results, header = findings.results, findings.header
    fields = {name: getattr(header.protocol, name) for name in options_of(Protocol)}
    confirm = max((trial.seeds for trial in results.trials(phase="confirm")), key=len, default=())
    machines = Counter(_pairs(run.environment) for run in results.runs.values() if run.outcome)
    facts = {
        f"Protocol {header.protocol.name}": [_pairs(fields)],
        "Hash of the network's code": [header.network_code] if header.network_code else [],
        "Seeds": [f"Search: {_seeds(header.search_seeds)}", f"Confirmation: {_seeds(confirm)}"],
        "Sampler": list(dict.fromkeys(launch.sampler for launch in results.launches)),
    }
    for name, sequence in results.sequences.items():
        fingerprints = f"Fingerprints of the images: {_pairs(sequence.fingerprint)}"
        facts[f"Sequence {name}"] = ["; ".join(sequence.tasks), fingerprints]
    facts |= {f"Method {method.label}": _method(method) for method in findings.methods}
    facts["Machines"] = [f"{counted(count, 'run')}: {text}" for text, count in machines.items()]
    return {heading: lines for heading, lines in facts.items() if lines}


def _method(method: MethodFindings) -> list[str]:
    space = method.budget.space
    fixed = {key: value for key, value in method.budget.defaults.items() if key not in space}
    return [
        *(f"Searched: {key} {_range(bounds)}" for key, bounds in space.items()),
        *([f"Fixed: {_pairs(fixed)}"] if fixed else []),
        *([f"Code: {_pairs(method.study.code)}"] if method.study.code else []),
    ]


def _range(bounds: Range) -> str:
    text = f"among {', '.join(map(spell, bounds.choices))}"
    if not bounds.choices:
        text = f"from {spell(bounds.low)} to {spell(bounds.high)}{', logarithmic' * bounds.log}"
    return f"{text}, where {_pairs(bounds.when)}" if bounds.when else text


def _seeds(seeds: Sequence[int]) -> str:
    return f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else "".join(map(str, seeds)) or "none"


def _pairs(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={spell(value)}" for key, value in values.items())
