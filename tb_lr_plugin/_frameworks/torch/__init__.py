"""PyTorch: its optimizers, schedulers and files. Lightning and Hugging Face build on it."""
