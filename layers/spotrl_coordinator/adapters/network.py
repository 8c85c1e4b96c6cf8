"""The EC2 adapter: which zone each of the stack's subnets is in."""

from collections.abc import Callable
from ipaddress import ip_network
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from spotrl_coordinator.decide.facts import Subnet, Zones


class Network:
    def __init__(self, connect: Callable[[], Any], subnets: list[str]) -> None:
        self._connect = connect  # EC2's client is slow to make, and one subnet needs none.
        self._subnets = subnets
        self._zones: Zones | None = None if len(subnets) > 1 else Zones()

    def zones(self) -> Zones:
        """They are read once. Until that works, a run is placed as if there were one."""
        if self._zones is None:
            try:
                found = self._connect().describe_subnets(SubnetIds=self._subnets)["Subnets"]
            except (ClientError, BotoCoreError):
                return Zones()
            subnets = [
                Subnet(s["SubnetId"], ip_network(s["CidrBlock"]), s["AvailabilityZone"])
                for s in found
            ]
            self._zones = Zones(tuple(subnets))
        return self._zones
