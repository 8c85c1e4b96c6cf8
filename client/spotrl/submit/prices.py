"""On-demand prices from AWS's Price List, for the instance types that a spec has none for."""

import json
import re
import warnings
from typing import Any

from spotrl.backends.targets import Stack, Target, aws_errors
from spotrl.history import costs
from spotrl.submit import specs
from spotrl_contract.errors import SpotrlError
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.schema.model import Spec

_LIST_REGION = "us-east-1"  # It has every region's prices.


def filled(spec: Spec, target: Target, resumed: Record | None = None) -> Spec:
    """A `resumed` run keeps its prices, and needs those of the types that it has used."""
    earlier, usage = (resumed.spec.prices, resumed.usage) if resumed else ({}, [])
    wanted = {name for variant in costs.variants(spec) for name in variant.instance_types}
    wanted = (wanted | {usage.instance_type for usage in usage}) - spec.prices.keys()
    found = {name: earlier[name] for name in sorted(wanted) if name in earlier}
    missing = sorted(wanted - found.keys())
    if missing and isinstance(target, Stack):
        found |= _listed(target, missing)
    elif missing and spec.limits.dollars:
        specs.warn([f"limits.dollars: without `prices`, these are free here: {', '.join(missing)}"])
        found |= dict.fromkeys(missing, 0.0)
    return spec.model_copy(update={"prices": spec.prices | found})


def _listed(stack: Stack, names: list[str]) -> dict[str, float]:
    found, why = {}, "it does not list them"
    try:
        with aws_errors():
            client = stack.client("pricing", region=_LIST_REGION)
            for name in names:
                if price := _price(client, name, stack.region):
                    found[name] = price
    except SpotrlError as error:
        why = str(error)
    if lacking := ", ".join(name for name in names if name not in found):
        warnings.warn(f"AWS's Price List gave no price for {lacking}: {why}", stacklevel=1)
    return found


def _price(client: Any, name: str, region: str) -> float | None:
    terms = {"instanceName": name, "regionCode": region}
    filters = [{"Type": "TERM_MATCH", "Field": key, "Value": value} for key, value in terms.items()]
    pages = client.get_paginator("get_products").paginate(
        ServiceCode="AmazonSageMaker", Filters=filters
    )
    listed = [product for page in pages for product in page["PriceList"]]
    prices = [
        float(rate["pricePerUnit"].get("USD", 0))
        for product in map(json.loads, listed)  # Also for hosting, notebooks and so on.
        if re.search(r"(^|-)Train:", product["product"]["attributes"].get("usagetype", ""))
        for term in product["terms"].get("OnDemand", {}).values()
        for rate in term["priceDimensions"].values()
    ]
    return max(prices, default=None)
