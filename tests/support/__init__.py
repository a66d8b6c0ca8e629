"""Inputs, machines and servers that the tests make for themselves."""
