"""Measurements too slow for the tests. docs/performance.md holds their figures."""
