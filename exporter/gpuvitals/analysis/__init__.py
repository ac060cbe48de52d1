"""Pure functions and state machines: no I/O, and time is passed in."""
