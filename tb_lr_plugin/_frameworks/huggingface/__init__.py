"""Hugging Face: what its callback needs to know of the Trainer."""
