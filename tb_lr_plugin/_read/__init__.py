"""From event files to runs."""
