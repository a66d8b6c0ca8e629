"""A worker: a Celery supervisor, and the warm runner that does its work."""
