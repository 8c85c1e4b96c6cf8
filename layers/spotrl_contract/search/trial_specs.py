"""The plain spec that one trial of a search trains."""

from spotrl_contract.protocol.search import Trial
from spotrl_contract.spec.checks.validation import varied
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.spec.search_plan import seed_of


def spec_of(trial: Trial, search: Spec) -> Spec:
    """Of a whole training. Raises RefusedError if the drawn values do not go together."""
    assert search.name
    assert search.search
    assert isinstance(search.seed, int)
    own = {
        "name": trial.run(search.name),
        "seed": seed_of(search.seed, trial.number, trial.fresh),
        "limits.instance_hours": None,
        "limits.dollars": None,
    }
    spec = varied(search, search.search.values(trial.draws) | own)[0]
    if spec.evaluation:  # Fresh seeds must not meet the episodes that it was shortlisted on.
        spec = varied(spec, {"evaluation.seed": spec.evaluation.seed ^ trial.fresh << 16})[0]
    return spec
