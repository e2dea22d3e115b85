"""The exception for invalid input, as opposed to a defect in the program."""


class UserError(ValueError):
    """An error that the user can correct. The message is one line, and states the remedy."""
