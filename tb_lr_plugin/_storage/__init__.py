"""Local disks and buckets behind one interface."""
