"""Readers of the machine. They judge nothing."""
