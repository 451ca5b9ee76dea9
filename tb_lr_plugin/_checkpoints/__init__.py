"""What a checkpoint is, whether it is still there, and the code that restores it."""
