"""The wiring and the loop; the only writer of state."""
