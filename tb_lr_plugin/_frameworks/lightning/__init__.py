"""The adapter for Lightning's Trainer, on which the Lightning callback is built."""
