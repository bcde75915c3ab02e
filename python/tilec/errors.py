"""The library's errors and warnings, as Python's."""

import warnings

STATUSES = ("ok", "bad_argument", "bad_source", "no_memory", "driver", "internal", "no_device", "fault")


class Error(Exception):
    """A refusal or a failure in the library. `status` is the name of its tilec_status, such as "bad_source"."""

    status = "internal"


def report(status: int, log: bytes) -> None:
    """The extension calls this when the library has something to say."""
    text = log.decode(errors="replace").rstrip().removeprefix("error: ")
    if status == 0:
        warnings.warn(text, stacklevel=4)
        return
    error = Error(text or STATUSES[status])
    error.status = STATUSES[status]
    raise error
