"""The two kinds of failure that reach a user. Each message is a whole sentence that names the cause."""


class UsageError(Exception):
    """Wrong usage or settings, which no restart will mend."""


class RunError(Exception):
    """A failure at run time, after which a restart may help."""


def explain(error: OSError) -> str:
    """The cause and the file, as a clause."""
    if error.strerror is None:
        return str(error).rstrip(".")
    return f"{error.strerror} ({error.filename})" if error.filename else error.strerror
