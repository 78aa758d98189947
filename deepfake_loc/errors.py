"""The exception type whose messages are shown to users."""


class InputError(Exception):
    """A file or an option that the user gave is invalid. The message names the cause and is displayed unchanged."""
