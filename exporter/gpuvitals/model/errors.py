"""The error that reaches people."""


class UserError(Exception):
    """A failure with a known cause. Commands print it as one line and exit with status 2."""


class NotFoundError(UserError):
    """This machine does not have the task or the card. Another machine may have it."""
