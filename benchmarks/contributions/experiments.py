"""What is trained. Every strength is the thesis's, unless a row's label gives another."""

from dataclasses import dataclass, field

import clmodels


@dataclass(frozen=True)
class Row:
    method: str
    options: dict = field(default_factory=dict)
    #: Changes to the experiment's protocol.
    fields: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    seq: str
    protocol: str
    measures: tuple[str, ...]
    #: Differences are taken from the first row, and from any that `against` names.
    rows: dict[str, Row]
    against: dict[str, str] = field(default_factory=dict)

    def protocol_of(self, label, filters):
        usual = clmodels.get_protocol(self.protocol, self.seq)
        return usual.replace(filters=filters, **self.rows[label].fields)


def _decoders(seq, strengths=(1e3,), *, pretraining=False):
    rows = {"vanilla": Row("vanilla")}
    for design in ("batch-norm", "plain"):
        for strength in strengths:
            options = {"aux-us.design": design, "aux-us.strength": strength}
            rows[f"aux-us {design} {strength:g}"] = Row("aux-us", options)
        if pretraining:
            rows[f"pre-us {design}"] = Row("pre-us", {"pre-us.design": design})
    return Experiment(seq, "thesis", ("forgetting", "intransigence", "kl_drift"), rows)


def _open_set():
    rows, against = {"vanilla": Row("vanilla"), "ewc": Row("ewc")}, {}
    for source in ("stl10", "cifar100"):
        options = {"open-set.source": source}
        rows[f"open-set {source}"] = Row("open-set", options)
        rows[f"ewc+open-set {source}"] = Row("ewc+open-set", options | {"ewc.strength": 1e4})
        against[f"ewc+open-set {source}"] = "ewc"
    measures = ("forgetting", "confusion", "single_head_accuracy", "final_accuracy")
    return Experiment("c100-4x8", "thesis-single-head", measures, rows, against)


_SEPARATION = {"class-separation.alpha": 0.5}
_AVERAGE = {"activations-average.alpha": 0.5, "activations-average.strength": 100}
_MEASURES = "forgetting", "intransigence", "final_accuracy", "recalibrated_accuracy"
_ON_DIVERSE = "diverse-2", "thesis-relu", _MEASURES


def _from_quick_to_thesis():
    """Each row gives one more field the thesis's value. `separation` adds the batch size."""
    fields = {"dense": (128, 64), "learning_rate": 3e-4, "steps": 100, "batch_size": 32}
    rows = {"quick": Row("class-separation", _SEPARATION, fields)}
    for name in ("dense", "learning_rate", "steps"):
        fields = {key: value for key, value in fields.items() if key != name}
        rows[f"and the thesis's {name}"] = Row("class-separation", _SEPARATION, fields)
    return Experiment(*_ON_DIVERSE, rows)


def _one_option_changed():
    rows = {"as published": Row("class-separation", _SEPARATION)}
    for name, value in {"reduction": "mean", "alpha": 1, "strength": 10}.items():
        options = _SEPARATION | {f"class-separation.{name}": value}
        rows[f"{name}={value}"] = Row("class-separation", options)
    return Experiment(*_ON_DIVERSE, rows)


EXPERIMENTS = {
    "decoders-c10-k": _decoders("c10-k", (1e2, 1e3, 1e4)),
    "decoders-c10-k-2": _decoders("c10-k-2"),
    "decoders-c10-2": _decoders("c10-2", pretraining=True),
    "decoders-c100-5": _decoders("c100-5"),
    "open-set": _open_set(),
    "separation": Experiment(
        *_ON_DIVERSE,
        {
            "class-separation": Row("class-separation", _SEPARATION),
            "ewc": Row("ewc"),
            "activations-average": Row("activations-average", _AVERAGE),
            "vanilla": Row("vanilla"),
        },
    ),
    "separation-cause": _from_quick_to_thesis(),
    "separation-options": _one_option_changed(),
}
