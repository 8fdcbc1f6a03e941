"""The signals that leave a loop or a function."""


class Jump(Exception):
    """Leaves the statements that enclose it. Its argument is the value returned, if any."""


class Return(Jump):
    """Leaves a PrimFunc."""


class Break(Jump):
    """Leaves the innermost loop."""


class Continue(Jump):
    """Starts the next iteration of the innermost loop."""
