"""The errors that gyroweave reports to its users. Anything else that is raised is a bug."""


class GyroweaveError(Exception):
    """Base of the errors whose message is meant to be shown as it is."""

    exit_status = 1


class InputError(GyroweaveError, ValueError):
    """Bad input or usage, found before anything was changed."""

    exit_status = 2


class RunError(GyroweaveError, RuntimeError):
    """A run that started and could not be completed."""
