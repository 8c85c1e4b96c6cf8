"""Runs the real handlers, coordinator and node protocol on a virtual clock, under faults."""
