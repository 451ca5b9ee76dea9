"""The same small job in each framework. Each module has `train(user)`."""
