"""Parses the forms that `device` takes, without importing TVM."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote, urlsplit

from relaywatch.data.device import CPU, GPUS, SIMULATOR, DeviceChoice, Remote, device_kind
from relaywatch.errors import UsageError

_NAME = re.compile(r"([a-z]+)(?::(\d+)|\((\d+)\))?")
_DLPACK_TYPES = {1: CPU, 2: "cuda", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm"}
_TYPES_PER_SESSION = 128  # a remote device's type also says which session it belongs to
_FORMS = (
    f"Give {', '.join((CPU, *GPUS))}, with an index as in cuda:1; or {SIMULATOR}; "
    "or rpc://HOST:PORT[/DEVICE]; or tracker://HOST:PORT/KEY[/DEVICE]."
)


def parse_device(device: Any) -> DeviceChoice:
    """Return the choice for a name, an RPC address, or one of TVM's devices or RPC sessions."""
    if device is None:
        return DeviceChoice()
    if isinstance(device, str):
        text = device.strip()
        return _address(text) if "://" in text else _named(text.lower(), device)
    if hasattr(device, "upload") and hasattr(device, "load_module"):
        return DeviceChoice(remote=Remote(session=device))
    if (session := getattr(device, "_rpc_sess", None)) is not None:
        is_current = hasattr(device, "dlpack_device_type")
        number = device.dlpack_device_type() if is_current else device.device_type
        kind = _DLPACK_TYPES.get(int(number) % _TYPES_PER_SESSION, str(number))
        index = device.index if is_current else device.device_id
        return DeviceChoice(_named(kind, device).kind, int(index), Remote(session=session))
    return _named(str(device), str(device))


def _named(text: str, given: object) -> DeviceChoice:
    match = _NAME.fullmatch(text)
    if match is None or device_kind(match[1]) not in (CPU, SIMULATOR, *GPUS):
        raise UsageError(f"Bad `device`: {given!r} is not one that RelayWatch knows. {_FORMS}")
    return DeviceChoice(device_kind(match[1]), int(match[2] or match[3] or 0))


def _address(text: str) -> DeviceChoice:
    try:
        url = urlsplit(text)
        host, port = url.hostname, url.port
    except ValueError as error:
        raise UsageError(f"Bad `device` {text!r}: {error}. {_FORMS}") from error
    is_tracker = url.scheme == "tracker"
    parts = [unquote(part) for part in url.path.split("/") if part]
    key = parts.pop(0) if is_tracker and parts else unquote(url.username or "")
    problems = {
        f"it starts with {url.scheme}://": url.scheme not in ("rpc", "tracker"),
        "it needs a host and a port": not host or not port,
        "a tracker needs the device's key": is_tracker and not key,
        "it has more parts than it should": len(parts) > 1 or url.query or url.fragment,
        "the simulator runs on this machine": [part.lower() for part in parts] == [SIMULATOR],
    }
    if problem := next((words for words, applies in problems.items() if applies), None):
        raise UsageError(f"Bad `device` {text!r}: {problem}. {_FORMS}")
    local = _named(parts[0].lower(), text) if parts else DeviceChoice()
    return DeviceChoice(local.kind, local.index, Remote(str(host), port or 0, key, is_tracker))
