"""The learning rate that was really applied, the best epoch, and the code that restores it."""
