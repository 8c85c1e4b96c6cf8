"""Every private Ray name in use. tests/test_algorithms.py fails when one changes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2


def start_node(head: bool, **parameters: Any) -> Any:
    """What `ray start` does, less its limits.

    That command cannot join a cluster on 127.0.0.1 without a route to the internet, and always
    starts the dashboard's process, which asks cloud metadata addresses and costs seconds.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **_: Any) -> None:
            self._webui_url = ""

    return QuietNode(RayParams(**parameters), head=head, shutdown_at_exit=False, spawn_reaper=False)


def observation_pipeline(env_runner: Any) -> ConnectorPipelineV2:
    """A runner offers its connectors' state, but not the connectors, which can merge states."""
    pipeline: ConnectorPipelineV2 = env_runner._env_to_module
    return pipeline
