"""Exception types, categorized by the input that caused the failure."""


class Error(Exception):
    """The base class of stopsell's exceptions.

    Attributes:
        code: The stable diagnostic code, such as "unknown_setting". Match on it, since messages may change.
    """

    # Unpickling calls `cls(*args)` and then restores `__dict__`, so `code` must have a default.
    def __init__(self, message: str = "", code: str = "user_defined_error") -> None:
        super().__init__(message)
        self.code = code


class SettingsError(Error):
    """A setting of a scenario or rule is missing, unknown or malformed."""


class LogError(Error):
    """The log cannot be parsed, or its data would produce invalid results."""


class FileError(Error):
    """A file could not be opened, read or written."""


class StateError(Error):
    """The state file of `blocklist` is corrupt, locked, or from a newer version."""


class RequestError(Error):
    """The request is invalid or unsupported, for example because it names an unknown rule set."""
