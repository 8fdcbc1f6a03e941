"""The ways an interpreted kernel ends without a result."""


class NoOpinion(Exception):
    """The kernel is unsupported, is over budget, or has more than one correct result."""


class Fault(Exception):
    """The kernel certainly misbehaves."""


class UndefinedValue(NoOpinion):
    """Like LLVM's poison: harmless to compute, so long as nothing uses it."""


class DivisionByZero(Fault):
    """Its own type, because in a discarded operand it may or may not trap."""


class OutOfBoundsWrite(Fault):
    """The kernel stores to an element outside its allocation."""
