"""One module for each checkpoint format: how to recognise it, its details and its snippets."""
