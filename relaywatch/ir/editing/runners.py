"""Source that builds and calls `mod` with nothing but TVM. Each defines `run(mod)`."""

from __future__ import annotations

from dataclasses import dataclass

from relaywatch.ir.compat.features import has_tirx
from relaywatch.ir.passes.to_source import TO_TENSOR, spell
from relaywatch.ir.tir.lowering.targets import host_target
from relaywatch.ir.tir.nodes import find_pass

_KERNEL_LOWERING = {  # each with the words of an IR that needs it
    "StorageFlatten": ("from_legacy_te_schedule",),
    "LowerInitBlock": ("T.init",),
    "ConvertBlocksToOpaque": ("T.axis.",),
    "LowerMatchBuffer": ("T.match_buffer",),
    "LowerOpaqueBlock": ("block(",),
    "FlattenBuffer": ("",),
    "VectorizeLoop": ("T.vectorized",),
    "FP8ComputeLegalize": ("float8",),
    "BF16ComputeLegalize": ("bfloat16",),
    "MakePackedAPI": ("",),
    "FP8StorageLegalize": ("float8",),
    "BF16StorageLegalize": ("bfloat16",),
    "LowerTVMBuiltin": ("",),
    "LowerIntrin": ("",),
}
_GRAPH_LOWERING = (
    "ToNonDataflow RemovePurityChecking CallTIRRewrite LowerAllocTensor\n"
    "        LowerRuntimeBuiltin ComputePrimValue VMShapeLower AttachGlobalSymbol"
)


@dataclass(frozen=True)
class Runner:
    """`body` has `mod` and `args`, and leaves `results`: a tensor, or nested tuples of them."""

    body: str
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Subject:
    entry: str
    target: str  # an expression
    is_kernel: bool
    text: str  # of the IR, before and after
    is_packed: bool
    is_ready_for_codegen: bool


def plain_target() -> str:
    settings = host_target(3).export()
    return spell("llvm" if has_tirx() else f"llvm -mtriple={settings['mtriple']}")


def tensor_function() -> str:
    return TO_TENSOR


def whole_build(target: str) -> tuple[str, tuple[str, ...]]:
    """TVM's whole pipeline as if it were a pass, and its imports."""
    if has_tirx():
        return f"lambda mod: tvm.compile(mod, {target})", ()
    return f"lambda mod: relay.build(mod, {target})", ("from tvm import relay",)


def well_formed_check() -> Runner:
    if has_tirx():
        return Runner("relax.analysis.well_formed(mod)", ("from tvm import relax",))
    body = 'assert not relay.analysis.free_vars(relay.transform.InferType()(mod)["main"])'
    return Runner(body, ("from tvm import relay",))


def runners(subject: Subject) -> list[Runner]:
    """The ways to try, of which the first leave out most of TVM's other passes."""
    if subject.is_kernel:
        return _kernel_runners(subject)
    return _relax_runners(subject) if has_tirx() else _relay_runners(subject)


def _relax_runners(subject: Subject) -> list[Runner]:
    imports, entry = ("from tvm import relax",), spell(subject.entry)
    call = 'vm = relax.VirtualMachine(built, DEVICE, memory_cfg="naive")\n'
    call += f"results = vm[{entry}](*args)"
    again = f"\nresults = vm[{entry}](*tensors(INPUTS))  # the first call leaves state behind"
    stock = f"built = tvm.compile(mod, {subject.target})\n{call}"
    least = (
        "# No more lowering than the VM needs, so that no other pass can hide or cause the fault.\n"
        'mod = relax.transform.LegalizeOps(skip_ops=["relax.reshape"])(mod)\n'
        f'for name in """{_GRAPH_LOWERING}""".split():\n'
        "    mod = getattr(relax.transform, name)()(mod)\n"
        f"built = relax.build(mod, {subject.target}, relax_pipeline=None)\n{call}"
    )
    as_it_is = f"built = relax.build(mod, {subject.target}, relax_pipeline=None)\n{call}"
    bodies = [stock, least, stock + again, least + again, as_it_is]
    return [Runner(body, imports) for body in bodies]


def _relay_runners(subject: Subject) -> list[Runner]:
    contexts = ('opt_level=0, disabled_pass=["SimplifyExpr", "FlattenAtrousConv"]', "opt_level=0")
    executors = [("graph", context) for context in contexts] + [("vm", "opt_level=1")]
    return [
        Runner(
            f"with tvm.transform.PassContext({context}):\n"
            f'    executor = relay.create_executor("{kind}", mod, DEVICE, {subject.target})\n'
            "    results = executor.evaluate()(*args)",
            ("from tvm import relay",),
        )
        for kind, context in executors
    ]


def _kernel_runners(subject: Subject) -> list[Runner]:
    entry, build = spell(subject.entry), "tvm.compile" if has_tirx() else "tvm.build"
    call = f"built[{entry}](*args)\nresults = [args[index] for index in OUTPUTS]"
    generate = 'built = tvm.get_global_func("target.build.llvm")(mod, target)\n'
    bound = f'target = mod[{entry}].attrs["target"]\n'
    if subject.is_ready_for_codegen:
        return [Runner(bound + generate + call)]
    names = [n for n, words in _KERNEL_LOWERING.items() if any(w in subject.text for w in words)]
    if subject.is_packed:
        names = names[names.index("MakePackedAPI") + 1 :]
    homes = {name: str(f.__module__).split(".")[1] for name in names if (f := find_pass(name))}
    arguments = {"StorageFlatten": "64", "VectorizeLoop": "False"}  # False makes the loops serial
    lines = [
        f"mod = {home}.transform.{n}({arguments.get(n, '')})(mod)\n" for n, home in homes.items()
    ]
    public = f'mod = tvm.IRModule({{{entry}: mod[{entry}].with_attr("global_symbol", {entry})}})\n'
    public = "" if subject.is_packed or "private=True" not in subject.text else public
    aim = (
        f"target = tvm.target.Target({subject.target}, host={subject.target})\n"
        f'mod = tvm.IRModule({{{entry}: mod[{entry}].with_attr("target", target)}})\n'
    )
    comment = (
        "# No more lowering than LLVM needs, so that no other pass can hide or cause the fault.\n"
    )
    least = (
        comment + public + (bound if subject.is_packed else aim) + "".join(lines) + generate + call
    )
    imports = tuple(f"from tvm import {home}" for home in homes.values())
    stock = f"{public}built = {build}(mod, target={subject.target})\n{call}"
    return [Runner(least, imports), Runner(stock)]


def built_runner(entry: str, *, is_kernel: bool) -> Runner:
    """For what `whole_build` leaves in `built`."""
    if is_kernel:
        return Runner(f"built[{spell(entry)}](*args)\nresults = [args[index] for index in OUTPUTS]")
    if has_tirx():
        call = f"results = relax.VirtualMachine(built, DEVICE)[{spell(entry)}](*args)"
        return Runner(call, ("from tvm import relax",))
    body = (
        'model = GraphModule(built["default"](DEVICE))\n'
        'model.run(**{p.name_hint: a for p, a in zip(mod["main"].params, args)})\n'
        "results = [model.get_output(index) for index in range(model.get_num_outputs())]"
    )
    return Runner(body, ("from tvm.contrib.graph_executor import GraphModule",))
