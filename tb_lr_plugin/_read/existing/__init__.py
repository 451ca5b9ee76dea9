"""Makes runs of the scalars that other writers logged. docs/existing-logs.md has the rules."""
