"""From calls during training to event files and kept checkpoints."""
