"""The recommended settings in full, as the page states them."""

import shlex

from sweep.keys.spelling import spell
from sweep.report.commands import which_seed
from sweep.report.findings import Findings
from sweep.report.ranking import answers
from sweep.results.describe import train_command


def recommended_settings(findings: Findings) -> list[dict[str, str]]:
    """Best method first. `setting` has keys that `sweep.train` takes."""
    return [
        {
            "method": standing.method.label,
            "origin": f"trial {trial.number}, "
            + (f"rank {standing.rank}" if standing.rank else standing.status),
            "setting": shlex.join(f"{key}={spell(v)}" for key, v in trial.record.setting.items()),
            "command": train_command(findings.results, trial),
            "seed": which_seed(trial, standing.seeds),
        }
        for standing in answers(findings)[0].standings
        if (trial := standing.trial)
    ]
