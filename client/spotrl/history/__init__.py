"""Lists, costs and removal of past runs."""
