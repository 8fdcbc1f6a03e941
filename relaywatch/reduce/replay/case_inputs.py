"""Chooses the function that a first case runs, and the inputs that it runs on."""

from __future__ import annotations

from contextlib import suppress

from relaywatch.data.calls import RecordedCall
from relaywatch.data.graph import Graph, ValueConstraint
from relaywatch.data.signature import Signature
from relaywatch.data.snapshot import Snapshot
from relaywatch.data.tensors import Array, Tensor, Uninitialised, Value
from relaywatch.errors import UsageError
from relaywatch.execute.jobs import GetDataflow
from relaywatch.inputs.argument_sets import call_sizes, make_argument_sets
from relaywatch.inputs.constraints import parameter_constraints
from relaywatch.inputs.fit import UserInputs, fit_inputs
from relaywatch.inputs.generate import CannotGenerate, Style
from relaywatch.inputs.signature_changes import Bindings
from relaywatch.reduce.replay.saved_run import SavedRun
from relaywatch.reduce.runner import CaseRunner

_MOST_CALLS = 4  # of one kernel
Inputs = tuple[Value, ...]


class CaseInputs:
    """Makes inputs for any snapshot of a saved run, from those that the run used."""

    def __init__(self, run: SavedRun, runner: CaseRunner) -> None:
        self._run, self._runner = run, runner

    def entries(self, snapshot: Snapshot) -> list[Signature]:
        """Return the functions to run: the finding's, the entry or `main`, or the public ones."""
        known = self._runner.signatures(snapshot)
        if (wanted := self._run.finding.function or self._run.options.entry or "main") in known:
            return [known[wanted]]
        return [each for each in known.values() if each.is_public] or list(known.values())

    def for_function(self, snapshot: Snapshot, signature: Signature) -> list[Inputs]:
        """Return the run's own inputs, matched by name. Those that no longer fit are generated.

        The real call that showed the failure comes first.
        """
        graph = self._runner.pool.ask(GetDataflow(snapshot, signature.name))
        options = self._run.options
        constraints = (
            parameter_constraints(graph)
            if isinstance(graph, Graph)
            else [ValueConstraint()] * len(signature.parameters)
        )
        if any(leaf.kind == "opaque" for leaf in signature.leaves) and self._run.has_state:
            return []
        found = [
            _as_inputs(call.arguments, signature)
            for call in self._run.calls[-1:]
            if (call.function, len(call.arguments)) == (signature.name, len(signature.parameters))
        ]
        for arrays in self._run.inputs:
            given = _fitting(arrays, signature)
            given.sizes = {**options.sizes, **given.sizes}
            sizes = call_sizes(signature, given, Bindings(), Style())
            with suppress(CannotGenerate):
                sets = make_argument_sets(
                    signature, given, Bindings(), constraints, options.seed, Style(), sizes
                )
                found.append(sets.inputs[0])
        return list(dict.fromkeys(found))

    def from_kernel_calls(self, kernel: str, start: int, signature: Signature) -> list[Inputs]:
        """Return the arguments that the kernel received from the graph as it is at `start`."""
        graph = self._run.snapshot_before(start).graph
        states = (self._run.snapshot_before(at) for at in range(start + 1))
        base = next(snapshot for snapshot in states if snapshot.graph == graph)
        sequences = [self._run.calls] * self._run.has_state
        for entry in self.entries(base) if graph else ():
            sequences += [(RecordedCall(0, entry.name, i),) for i in self.for_function(base, entry)]
        found = []
        for sequence in sequences:
            results = self._runner.run_calls(base, sequence, record_kernel_calls=True)
            calls = [c for each in results[::-1] for name, c in each.kernel_calls if name == kernel]
            found += [_as_inputs(call.arguments, signature) for call in calls[:_MOST_CALLS]]
        return [inputs for inputs in found if len(inputs) == len(signature.parameters)]


def _fitting(arrays: dict[str, Array], signature: Signature) -> UserInputs:
    fitting: dict[str, Array] = {}
    for name, array in arrays.items():
        with suppress(UsageError):
            fit_inputs({**fitting, name: array}, signature)
            fitting[name] = array
    return fit_inputs(fitting, signature)


def _as_inputs(arguments: Inputs, signature: Signature) -> Inputs:
    return tuple(
        Uninitialised(value.shape, value.dtype)
        if parameter.access == "out" and isinstance(value, Tensor)
        else value
        for value, parameter in zip(arguments, signature.parameters, strict=False)
    )
