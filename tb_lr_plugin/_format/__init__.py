"""What the writer and the reader share. docs/storage-format.md is the specification."""
