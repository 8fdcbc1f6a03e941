"""An operator with its attributes, whatever the IR."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Operator:
    """What a call applies. `name` is TVM's: `relax.nn.conv2d`, or `nn.conv2d` in Relay."""

    name: str
    attrs: tuple[tuple[str, object], ...] = ()  # numbers, strings, None and tuples of them

    @property
    def short_name(self) -> str:
        """The name as TVMScript prints it."""
        return self.name.removeprefix("relax.")

    def __str__(self) -> str:
        attrs = ", ".join(f"{key}={value!r}" for key, value in self.attrs if value is not None)
        return f"{self.short_name}({attrs})" if attrs else self.short_name
