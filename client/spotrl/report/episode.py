"""One test episode of the policy, beside the same episode of each rule."""

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from spotrl.report.charts import Chart, Series


class _Played(BaseModel):
    returns: list[FiniteFloat]
    actions: dict[str, list[FiniteFloat]]


def charts(text: str) -> list[Chart]:
    try:
        played = TypeAdapter(dict[str, _Played]).validate_json(text)
    except ValidationError:  # Earlier releases wrote none.
        return []
    if len(played) > 2:  # Beside a rule, it would only hide the other two.
        played.pop("random play", None)
    plots = {"Return so far": {name: own.returns for name, own in played.items()}}
    for name, own in played.items():
        for column, values in own.actions.items():
            plots.setdefault(column, {})[name] = values
    return [
        Chart(title, "steps", [], series=[Series([*enumerate(v)], name=n) for n, v in own.items()])
        for title, own in plots.items()
    ]
