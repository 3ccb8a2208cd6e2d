"""Every error that a bad model, option or input can raise."""


class Error(Exception):
    """Base of every error raised for a bad model, option or input."""


class ModelError(Error):
    """The model is malformed, unsupported or past a limit."""


class StreamError(ModelError):
    """The model is sound, but no streamed form of it equals its whole-signal output."""

    def __init__(self, message: str) -> None:
        super().__init__(message if "cannot stream" in message else f"cannot stream {message}")


class UsageError(Error):
    """An option, an argument or the order of calls is wrong. Nothing was changed."""
