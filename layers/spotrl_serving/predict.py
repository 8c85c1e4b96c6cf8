"""Answers TensorFlow Serving's predict JSON, in its row form and in its column form."""

from typing import Any

from spotrl_serving.inputs import BadInputError
from spotrl_serving.model import Model

MOST_ROWS = 10_000
MAX_BYTES = 6 * 1024**2  # Of a request, as in Lambda.

_KEYS = {"instances", "inputs", "signature_name", "model", "policy"}


def require_request(request: Any) -> None:
    if not isinstance(request, dict) or ("instances" in request) == ("inputs" in request):
        raise BadInputError(
            'a request has either "instances" or "inputs", like {"instances": [[0, 1]]}'
        )
    if unknown := request.keys() - _KEYS:
        known = ", ".join(sorted(_KEYS))
        raise BadInputError(f"{min(unknown)[:100]}: unknown key; a request may have {known}")
    if request.get("signature_name", "") not in ("", "serving_default"):
        raise BadInputError("signature_name: there is only serving_default")


def answer(model: Model, request: Any) -> dict[str, Any]:
    """Raises BadInputError."""
    require_request(request)
    network, notes = model.network(request.get("policy")), list[str]()
    names, by_row = list(network.inputs), "instances" in request
    columns = _of_rows(request["instances"], names) if by_row else _named(request["inputs"], names)
    counts = {len(column) if isinstance(column, list) else 0 for column in columns.values()}
    if len(counts) > 1 or not 1 <= max(counts) <= MOST_ROWS:
        raise BadInputError(
            f"every input must have the same number of rows, from 1 to {MOST_ROWS:,}"
        )
    batch = {name: network.inputs[name].batch(columns[name], notes) for name in names}
    results = [values.tolist() for values in network.session.run(network.outputs, batch)]
    found: Any = results[0]
    if len(results) > 1 and by_row:
        found = [dict(zip(network.outputs, row, strict=True)) for row in zip(*results, strict=True)]
    elif len(results) > 1:
        found = dict(zip(network.outputs, results, strict=True))
    return {"predictions" if by_row else "outputs": found} | ({"warnings": notes} if notes else {})


def _of_rows(instances: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(instances, list) or len(instances) > MOST_ROWS:
        raise BadInputError(f"instances: must be a list of up to {MOST_ROWS:,} observations")
    rows = [_named(instance, names) for instance in instances]
    return {name: [row[name] for row in rows] for name in names}


def _named(given: Any, names: list[str]) -> dict[str, Any]:
    """A lone input needs no name."""
    named = given if isinstance(given, dict) or len(names) > 1 else {names[0]: given}
    if not isinstance(named, dict) or named.keys() != {*names}:
        raise BadInputError(f"the model's inputs are {', '.join(names)}; give each by its name")
    return named
