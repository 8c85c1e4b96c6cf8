"""The node: it joins its run, reports to the coordinator, and starts and ends tasks."""
