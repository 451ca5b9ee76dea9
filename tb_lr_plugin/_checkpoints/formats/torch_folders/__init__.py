"""The folders of large torch trainings: sharded saves, DeepSpeed's and Accelerate's."""
