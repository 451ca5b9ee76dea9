"""From log files to runs, in four stages: discover, parse, merge and assemble. See `tree`."""
