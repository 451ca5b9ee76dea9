"""Pure functions over runs. Nothing here opens a file or imports a framework.

What is known of checkpoints' files comes in as plain data, from `_checkpoints.restorable`. The raw
points of a long curve come through a `series.PointLoader`, which the reader supplies.
"""
