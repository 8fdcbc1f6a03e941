"""One entry function of one module, from the original to the last snapshot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from relaywatch.check.context import Context
from relaywatch.check.feeds import Bindings, CannotFollow, Feed, follow
from relaywatch.check.given import Given, fit_inputs
from relaywatch.check.graph_steps import GraphSteps
from relaywatch.check.health import examine, finite_share
from relaywatch.check.loop_steps import LoopSteps
from relaywatch.check.outcome import Outcome, skipped
from relaywatch.check.programs import Programs, Stage
from relaywatch.check.reference import check_reference
from relaywatch.check.shortcut import last_alone
from relaywatch.check.trial import make_trial
from relaywatch.check.two_devices import device_only_fault, rescue_from_device
from relaywatch.check.walk import ALREADY_BROKEN, Walk
from relaywatch.data.device import Device
from relaywatch.data.graph import Graph, Need
from relaywatch.data.signature import Signature, symbols_of
from relaywatch.data.tensors import Tensor
from relaywatch.errors import UsageError
from relaywatch.execute.generate import CannotGenerate, Style
from relaywatch.execute.jobs import Outline, Trouble
from relaywatch.execute.needs import parameter_needs
from relaywatch.results import Status

Signatures = Mapping[int, Mapping[str, Signature]]  # by position, where they are known
_MOST_RESTARTS = 3
_WORTH_OTHER_INPUTS = (Trouble.DIED, Trouble.DEVICE_FAULT, Trouble.OUT_OF_BOUNDS)
_NO_REFERENCE = "no reference was given"


@dataclass
class EntryResult:
    """`doubt` says why a run with nothing wrong is still not clean."""

    outcomes: dict[int, Outcome] = field(default_factory=dict)
    doubt: str | None = None


class EntryCheck:
    def __init__(
        self,
        context: Context,
        entry: str,
        signatures: Signatures,
        label: str,
        device: Device | None,
    ) -> None:
        """`label` names the saved inputs."""
        self._context, self._entry, self._signatures = context, entry, signatures
        self._label, self._device = label, device
        self._result = EntryResult()

    def run(self, stages: Sequence[Stage]) -> EntryResult:
        """Where the thread to the original is lost, later steps are compared among themselves."""
        result, start = self._result, stages[0].position
        reason = ALREADY_BROKEN
        for _ in range(1 + _MOST_RESTARTS):
            stages, problem = self._check_from(stages, is_original=stages[0].position == start)
            if problem is None:
                return result
            result.doubt, reason = result.doubt or problem, problem
            usable = [i for i, stage in enumerate(stages) if self._can_start_at(stage)]
            for stage in stages[: usable[0] + 1 if usable else None]:
                result.outcomes[stage.position] = skipped(problem)
            if not usable:
                return result
            stages = stages[usable[0] :]
        result.outcomes.update({stage.position: skipped(reason) for stage in stages[1:]})
        return result

    def _can_start_at(self, stage: Stage) -> bool:
        signature = self._signatures.get(stage.position, {}).get(self._entry)
        return signature is not None and (signature.is_kernel or not stage.is_loop_level)

    def _check_from(
        self, stages: Sequence[Stage], *, is_original: bool
    ) -> tuple[Sequence[Stage], str | None]:
        """Returns the stages that it could not reach, and why."""
        feeds, bindings, lost = self._follow_signatures(stages)
        reached = [stage for stage in stages if stage.position in feeds]
        programs = self._start(reached, feeds, bindings, is_original)
        outcomes, start = self._result.outcomes, stages[0].position
        if isinstance(programs, str):
            outcomes.setdefault(start, skipped(programs))
            return stages[1:], programs
        if is_original:
            self._save_inputs(programs)
            outcomes[start] = device_only_fault(programs) or self._check_input(programs)
        self._result.doubt = self._result.doubt or examine(programs)
        self._walk(programs, reached)
        return stages[len(reached) :], lost

    def _follow_signatures(
        self, stages: Sequence[Stage]
    ) -> tuple[dict[int, Feed], Bindings, str | None]:
        known = self._signatures[stages[0].position]
        feed, bindings = Feed.of_original(known[self._entry]), Bindings()
        feeds = {stages[0].position: feed}
        for earlier, stage in pairwise(stages):
            now = self._signatures.get(stage.position)
            is_packed = feed.signature.is_kernel and self._entry in stage.snapshot.kernels
            if now is not None and (self._entry in now or not is_packed):

                def graphs(pair: tuple[Stage, Stage] = (earlier, stage)) -> tuple[Graph, Graph]:
                    before, after = map(self._graph, pair)
                    if before is None or after is None:
                        raise CannotFollow("it drops parameters, to unknown values")
                    return before, after

                try:
                    feed, known = follow(feed, known, now, graphs, bindings), now
                except CannotFollow as error:
                    return feeds, bindings, f"{stage.pass_name} was not checked, since {error}"
            feeds[stage.position] = feed
        return feeds, bindings, None

    def _graph(self, stage: Stage) -> Graph | None:
        graph = self._context.pool.ask(Outline(stage.snapshot, self._entry))
        return graph if isinstance(graph, Graph) else None

    def _start(
        self, stages: Sequence[Stage], feeds: dict[int, Feed], bindings: Bindings, is_original: bool
    ) -> Programs | str:
        """On the first style of generated inputs that the original does well on; or why not."""
        context, signature = self._context, feeds[stages[0].position].signature
        given = self._given(signature, bindings)
        graph = self._graph(stages[0])
        needs = parameter_needs(graph) if graph else [Need()] * len(signature.parameters)
        styles = [Style(), Style(gentle=True)]
        leaves = [leaf for parameter in signature.parameters for leaf in parameter.type.leaves()]
        dims = [dim for leaf in leaves for dim in leaf.dims or ()]
        is_untyped = any(leaf.kind == "tensor" and not leaf.dtype for leaf in leaves)
        if is_untyped:
            styles.insert(1, Style(unknown_dtype="int32"))
        if any(symbol not in given.sizes for dim in dims for symbol in symbols_of(dim)):
            styles.insert(1, Style(large=True))
        best: tuple[float, Programs] | None = None
        problem = ""
        for style in styles:
            try:
                trial = make_trial(signature, given, bindings, needs, context.options.seed, style)
            except CannotGenerate as error:
                return str(error)
            programs = Programs(context, stages, feeds, trial, self._device)
            context.progress.advance(0, "the original")
            rescue_from_device(programs)
            programs.rescue_original()
            if failure := programs.original.failure:
                subject = "the original" if is_original else f"the result of {stages[0].pass_name}"
                where = f" (kernel {failure.kernel})" if failure.kernel else ""
                problem = problem or f"{subject} could not be run{where}: {failure.reason}"
                if not (trial.generated and (is_untyped or failure.trouble in _WORTH_OTHER_INPUTS)):
                    break
                continue
            programs.watch_updated_inputs()
            share = finite_share(programs)
            best = best if best is not None and best[0] >= share else (share, programs)
            if share == 1 or not trial.generated:
                break
        return problem if best is None else best[1]

    def _given(self, signature: Signature, bindings: Bindings) -> Given:
        given = Given()
        with suppress(UsageError):  # they were meant for another function, as the caller has seen
            given = fit_inputs(self._context.options.inputs, signature)
        given.sizes = {**self._context.options.sizes, **given.sizes}
        for index, value in bindings.values.items():
            if given.values.get(index, value) != value:
                name = signature.parameters[index].name
                self._context.warn(f"A pass binds {name}, so its value replaces the given input.")
        for name, size in bindings.sizes.items():
            if given.sizes.get(name, size) != size:
                self._context.warn(
                    f"A pass binds {name} to {size}, which the given inputs do not fit, so inputs "
                    "were generated instead."
                )
        return given

    def _check_input(self, programs: Programs) -> Outcome:
        context, start = self._context, next(iter(programs.stages.values()))
        if context.options.reference is None:
            return Outcome(Status.UNCHANGED, _NO_REFERENCE)
        if context.reference_subject != (start.snapshot, self._entry):
            return Outcome(Status.UNCHANGED, "the reference belongs to another module or function")
        return check_reference(programs)

    def _save_inputs(self, programs: Programs) -> None:
        trial = programs.trial
        for number, inputs in enumerate(trial.inputs):
            arrays = {
                parameter.name: value.array
                for parameter, value, first in zip(
                    trial.signature.parameters, inputs, trial.inputs[0], strict=True
                )
                if isinstance(value, Tensor) and (number == 0 or value != first)
            }
            self._context.save_inputs(f"{self._label}-call{number + 1}", arrays)

    def _walk(self, programs: Programs, stages: Sequence[Stage]) -> None:
        outcomes = self._result.outcomes
        walk = Walk(GraphSteps(programs), programs.original, self._context.options.mode)
        base = stages[0]
        if self._context.options.mode == "bisect":
            if found := last_alone(programs, stages):
                outcomes.update(found)
                return
        elif graph_level := [stage.position for stage in stages[1:] if not stage.is_loop_level]:
            programs.run_ahead(graph_level)
        for is_loop_level, group in groupby(stages[1:], lambda stage: stage.is_loop_level):
            run = list(group)
            if not is_loop_level:
                walk.visit([stage.position for stage in run])
                outcomes.update(walk.outcomes)
            elif walk.history.versions[-1] is not programs.version(base.position):
                last = outcomes[base.position]
                reason = ALREADY_BROKEN if last.status.is_wrong else last.reason
                outcomes.update({stage.position: skipped(reason or "") for stage in run})
            else:
                found = LoopSteps(programs, base, run).check(walk.history)
                outcomes.update(found)
                if run[-1] is not stages[-1]:
                    walk.resume_from(programs.version(run[-1].position), found.values())
            base = run[-1]
