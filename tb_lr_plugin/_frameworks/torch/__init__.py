"""The adapter for PyTorch's optimizers, schedulers and saves, which the trainers' also use."""
