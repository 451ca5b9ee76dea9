"""Reads the logs that are tables: CSV, JSON Lines and the state of Hugging Face's Trainer."""
