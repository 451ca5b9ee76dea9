"""Makes runs of the event files that our own recorder wrote."""
