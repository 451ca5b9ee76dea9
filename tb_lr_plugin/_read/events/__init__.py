"""Turns the bytes of event files into records."""
