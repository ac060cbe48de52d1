"""Simulated cards below pynvml and a simulated host, for the demo and the tests."""
