"""The exceptions that Towpath adds to Python's own."""


class CompileError(Exception):
    """A kernel uses something that cannot be compiled, or the compiler is missing or failed."""


class DeviceError(RuntimeError):
    """A device is missing, closed or failed, or an operation's operands are on different devices."""
