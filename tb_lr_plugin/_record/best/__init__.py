"""Keeps the best checkpoints."""
