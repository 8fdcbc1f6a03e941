"""The ways an interpreted kernel ends without a result."""


class NoOpinion(Exception):
    """The kernel is unsupported, runs too long, or has more than one correct result."""


class Fault(Exception):
    """The kernel certainly misbehaves."""


class UndefinedValue(NoOpinion):
    """A value is undefined. As with LLVM's poison, that matters only if it is used."""


class DivisionByZero(Fault):
    """An integer is divided by zero. In a discarded operand, that may or may not trap."""


class OutOfBoundsWrite(Fault):
    """The kernel stores to an element outside its allocation."""
