"""Generates programs and applies passes to them. Each task has a fork, since TVM may crash."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from relaywatch.data.generated import GeneratedProgram
from relaywatch.errors import UsageError
from relaywatch.fuzzing.generate.program import generate
from relaywatch.fuzzing.generate.seeds import Form, ProgramSeed
from relaywatch.fuzzing.results.programs import Ending, ProgramResult
from relaywatch.fuzzing.run.quick_comparison import seems_to_differ
from relaywatch.fuzzing.run.stock import is_within_preconditions, stock_passes
from relaywatch.intercept.factories import capture_factories
from relaywatch.ir import building
from relaywatch.ir.compat.errors import is_from_lowering_rule, is_refusal
from relaywatch.ir.compat.nodes import structural_equal
from relaywatch.ir.dialects import default_dialect
from relaywatch.ir.generating import Generator
from relaywatch.ir.printing import module_text
from relaywatch.ir.random_schedules import has_small_kernels, inlined, is_valid_kernel, scheduled
from relaywatch.models.named_passes import pass_maker
from relaywatch.models.plan import CompilePlan
from relaywatch.options import Options
from relaywatch.process.forkserver import note
from relaywatch.sweep.plan.files import digest
from relaywatch.watch.recording import RecordingSession

_OPT_LEVEL = 3
_INLINED_SHARE = 0.7  # of kernels, since only then does one expression span several operators


@dataclass(frozen=True)
class OwnPass:
    """One of the passes that the user chose. A program is kept if one that `counts` changes it."""

    make: Callable[[], Any]
    counts: bool = True


OWN_PASSES: list[OwnPass] = []  # set before any fork, since a pass cannot be pickled


@dataclass(frozen=True)
class Recorded:
    """What the journal of a program does not say."""

    operators: tuple[str, ...]
    digest: str
    is_refused: bool = False
    raised_in_lowering: bool = False
    open_primitive: str | None = None  # in a note, the schedule primitive that is being called


def generator() -> Generator:
    """Return what writes programs for this TVM. Raises `UsageError` if nothing does."""
    if (found := default_dialect().generator) is None:
        raise UsageError("Fuzzing generates Relax programs, and so needs TVM 0.26 or later.")
    return found


def warm_up(passes: Sequence[str]) -> None:
    """Load the passes that `--passes` names, and do once what each fork would do the first time."""
    capture_factories()  # for as long as this process lives, so that a reduction can remake them
    has_own = any(map(_is_users, passes))
    OWN_PASSES.extend(OwnPass(pass_maker(text), _is_users(text) or not has_own) for text in passes)
    program = generate(generator(), ProgramSeed(("erf", "matmul"), (0,)))
    if program is not None and not OWN_PASSES:
        building.compile_module(
            program.module, building.parse_target(None), "default", is_tuned=False
        )
    gc.freeze()


def _is_users(text: str) -> bool:
    return ":" in text.partition("(")[0]


def _program(seed: ProgramSeed) -> GeneratedProgram | None:
    """The user's passes get a kernel that is scheduled already, since they alone are under test."""
    program = generate(generator(), seed)
    if program is None or seed.form is Form.GRAPH or not OWN_PASSES:
        return program
    if not has_small_kernels(program.module):
        return None
    if seed.form is Form.LEGALIZED:
        return program
    is_inlined = seed.random("inline").random() < _INLINED_SHARE
    module = inlined(program.module) if is_inlined else program.module
    return replace(program, module=scheduled(module, seed.random("schedule")))


def take_only_kernels() -> bool:
    """Whether the user's passes are all of a type that cannot change a graph."""
    return all(building.is_kernel_pass(own.make()) for own in OWN_PASSES)


def text_of(seed: ProgramSeed) -> str:
    """Return the seed's program as TVMScript, or nothing if it has none."""
    program = _program(seed)
    return "" if program is None else module_text(program.module)


def screen(seeds: Sequence[ProgramSeed]) -> list[ProgramResult]:
    """Apply the user's passes to each program, unwatched. Each result is noted as it is known."""
    results, target = [], building.parse_target(None)
    for seed in seeds:
        program = _program(seed)
        result = ProgramResult(seed, Ending.PASSED_OVER)
        if program is not None:
            with target, building.pass_context(_OPT_LEVEL, [], None, {}):
                result = _screened(seed, program)
        note(result)
        results.append(result)
    return results


def _screened(seed: ProgramSeed, program: GeneratedProgram) -> ProgramResult:
    passes, changes, rewritten, module = {}, [], {}, program.module.clone()
    for own in OWN_PASSES:
        transform, before = own.make(), module.clone()
        name = str(transform.info.name).strip()
        try:
            module = building.apply_pass(transform, module)
            passes[name] = not structural_equal(before, module)
        except Exception as error:
            changes.append(f"{name}:{type(error).__name__}")
            break
        if passes[name] and own.counts:
            old, new = _rewritten(before, module) if seed.form is Form.GRAPH else ([], [])
            how = " ".join([*old, *(f"+{each}" for each in new)])
            if seed.form is not Form.GRAPH:  # where a rule is often wrong only for some types
                how = ",".join(sorted(program.dtypes))
            changes.append(f"{name}:{seed.form}:{how}")
            rewritten[name] = ", ".join(old)
    if rewritten and seed.form is Form.GRAPH and seems_to_differ(generator(), program, module):
        changes.append(f"differs:{';'.join(rewritten.values()).replace(' ', '')}")
    ending = Ending.PASSED_OVER if changes else Ending.UNCHANGED
    return ProgramResult(seed, ending, passes=passes, changes=tuple(changes), rewritten=rewritten)


def _rewritten(before: Any, after: Any) -> tuple[list[str], list[str]]:
    with suppress(Exception):  # the module may be ill-formed
        old, new = generator().rewritten(before, after)
        return sorted(old), sorted(new)
    return [], []


def record(seed: ProgramSeed, options: Options) -> Recorded | None:
    """Compile the seed's program, with its journal in `options.out`. None if it has no program."""
    if (program := _program(seed)) is None:
        return None
    target = building.parse_target(None)
    # Some primitives leave a kernel ill-formed, and the user's pass may rightly raise on that.
    if seed.form is Form.KERNEL and OWN_PASSES and not is_valid_kernel(program.module, target):
        return None
    names = tuple(sorted({operator.short_name for operator in program.operators}))
    recorded = Recorded(
        names, digest([], list(map(str, program.operators)), sorted(program.dtypes))[:16]
    )
    note(recorded)
    makers = [own.make for own in OWN_PASSES] or [
        pass_maker(f"{each.name}({arguments})")
        for each, arguments in stock_passes(generator(), seed)
        if is_within_preconditions(each, program)
    ]
    plan = CompilePlan(target, _OPT_LEVEL, tuple(makers), "default", (), compiles=not OWN_PASSES)
    session, module = RecordingSession(options), program.module
    try:
        if seed.form is Form.KERNEL and not OWN_PASSES:
            random = seed.random("schedule")
            module = scheduled(module, random, lambda n: note(replace(recorded, open_primitive=n)))
            note(recorded)
        plan.run(module, session.instrument())
    except Exception as error:
        session.end_recording(error)
        return Recorded(names, recorded.digest, is_refusal(error), is_from_lowering_rule(error))
    session.end_recording(None)
    return recorded
