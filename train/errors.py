"""The error that the command shows without a traceback."""


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the cause and the cure."""
