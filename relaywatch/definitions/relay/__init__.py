"""Relay's operators, as calls of the Relax definitions. Importing this package registers them.

No attribute has a default here unless an older Relay lacks it. Some builds hide the attributes of
an operator from Python, and such a call must have no definition rather than a wrong one.
"""

from relaywatch.definitions.relay import (  # noqa: F401
    arithmetic,
    layers,
    quantized,
    rearranging,
)
