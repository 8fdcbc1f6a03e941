"""The ways an interpreted kernel ends without a result."""


class NoOpinion(Exception):
    """The kernel is unsupported, runs too long, or has more than one correct result."""


class Fault(Exception):
    """The kernel certainly misbehaves."""


class TooMuchWork(NoOpinion):
    """The kernel needs more work than the caller allows."""


class UndefinedValue(NoOpinion):
    """A value is undefined. As with LLVM's poison, that matters only if it is used."""


class DivisionByZero(Fault):
    """An integer is divided by zero. In a discarded operand, that may or may not trap."""


class OutOfBounds(Fault):
    """The kernel stores to an element outside its allocation, or a GPU thread loads one."""


class Race(Fault):
    """GPU threads are not synchronised, so that the result depends on their timing."""


class NeverWritten(Fault):
    """A GPU thread uses a value from shared or local memory that nothing has written."""
