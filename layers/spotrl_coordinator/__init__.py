"""The coordinator: every wake-up observes a run, decides, commits the record, and acts."""
