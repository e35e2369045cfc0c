"""The one error that users are meant to see. Any other exception is a bug."""

# Exit statuses.
CANNOT_RUN, INTERRUPTED = 2, 130


class InputError(Exception):
    """The input cannot be used. The message names the file, or the option, and the cause."""
