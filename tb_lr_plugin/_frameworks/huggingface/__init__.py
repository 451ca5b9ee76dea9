"""The adapter for Hugging Face's Trainer, on which the Hugging Face callback is built."""
