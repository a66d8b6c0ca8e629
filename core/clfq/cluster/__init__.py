"""Joining a cluster, and running one: the local stack and a machine's workers."""
