"""The modules and the scripts that `speed.py` times, and what one process does with each."""

import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

IS_RELAY = find_spec("tvm.relay") is not None
SIDE, BATCH, TOKENS = 112, 2, 32
SCRIPT = """
import numpy as np
import tvm
from tvm import relax
{imports}

x = relax.Var("x", relax.TensorType((4, 8), "float32"))
weight, bias = (relax.const(np.random.default_rng(0).random(s, "float32")) for s in ((8, 8), 8))
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    with builder.dataflow():
        y = builder.emit_output(relax.op.nn.relu(relax.op.matmul(x, weight) + bias))
    builder.emit_func_output(y)
with tvm.transform.PassContext(opt_level=3, instruments=[{watch}]):
    result = {action}
{run}
"""
ACTIONS = {
    "one pass": {"action": "relax.transform.LegalizeOps()(builder.get())", "run": ""},
    "full compile": {
        "action": 'tvm.compile(builder.get(), "llvm")',
        "run": 'relax.VirtualMachine(result, tvm.cpu())["main"]'
        '(tvm.runtime.tensor(np.ones((4, 8), "float32")))',
    },
}


def script(action, is_watched):
    imports = "from relaywatch import RelayWatch" if is_watched else ""
    watch = 'RelayWatch(out="run")' if is_watched else ""
    return SCRIPT.format(imports=imports, watch=watch, **ACTIONS[action])


def prepare(name, folder):
    import models
    import tvm

    if name == "resnet18":
        from tvm import relay
        from tvm.relay import testing

        module, weights = testing.resnet.get_workload(BATCH, image_shape=(3, SIDE, SIDE))
        module["main"] = relay.build_module.bind_params_by_name(module["main"], weights)
    elif name.partition("-")[0] in GENERATED:
        kind, _, count = name.partition("-")
        module = GENERATED[kind](int(count))
    else:
        from relaywatch.models.formats import open_model
        from relaywatch.models.model import Permissions

        file = models.model_file(
            "onnx minilm float32" if name == "minilm" else f"keras {name}", SIDE, folder
        )
        model = open_model(Path(file), Permissions(False, None), None)
        shape = (BATCH, TOKENS) if name == "minilm" else (BATCH, SIDE, SIDE, 3)
        shapes = {item.name: shape for item in model.inputs}
        module = model.to_tvm(shapes, with_reference=False).module
    (folder / f"{name}.json").write_text(tvm.ir.save_json(module))


def chain(depth):
    """So many operators in a row."""
    from support.relax_networks import Weights, function, op

    def body(emit, x):
        for _ in range(depth // 3):
            x = emit(op.nn.relu(emit(op.add(emit(op.multiply(x, weights.positive(8))), x0))))
        return x

    weights = Weights()
    x0 = weights.bias(8)
    return function({"x": (BATCH, 8)}, body)


def public_functions(count):
    """No two have the same shapes, so none can use another's kernel. None is `main`."""
    import tvm
    from support.relax_networks import function, op

    module = tvm.IRModule()
    for n in range(count):
        module.update(function({"x": (BATCH, 4 + n)}, lambda _, x: op.tanh(x * x), f"f{n}"))
    return module


GENERATED = {"passes": lambda _: chain(9), "functions": public_functions, "depth": chain}


def passes_for(name):
    """The passes before the build. Each of those of `passes-N` changes an attribute of `main`."""
    import tvm

    if IS_RELAY:
        return []

    def marking(number):
        @tvm.transform.module_pass(opt_level=0, name=f"Mark{number}")
        def mark(module, _):
            module = module.clone()
            module["main"] = module["main"].with_attr("mark", number)
            return module

        return mark

    kind, _, count = name.partition("-")
    own = map(marking, range(int(count))) if kind == "passes" else ()
    return [*own, tvm.relax.get_pipeline("zero")]


def late_pass():
    """Splits the outermost loop of every fourth kernel."""
    import tvm

    @tvm.transform.module_pass(opt_level=0)
    def SplitLoops(module, _):
        kernels = (
            v.name_hint for v, f in module.functions.items() if isinstance(f, tvm.tirx.PrimFunc)
        )
        schedule = tvm.s_tir.Schedule(module)
        for name in sorted(kernels)[::4]:
            schedule.work_on(name)
            block = schedule.get_child_blocks(schedule.get_sblock("root"))[-1]
            for loop in schedule.get_loops(block)[:1]:
                schedule.split(loop, [None, 2])
        return schedule.mod

    return SplitLoops


class Subject:
    """A module, and the ways to compile it."""

    def __init__(self, path):
        import numpy as np
        import tvm

        from relaywatch.ir import building, importers

        self.tvm, self.building = tvm, building
        self.module = importers.from_json(path.read_text())
        self.passes = passes_for(path.stem)
        self.is_edited = False
        self.target = building.parse_target(None)
        self.entry = "f0" if path.stem.startswith("functions") else "main"
        kinds = [p.type_annotation if IS_RELAY else p.ty for p in self.module[self.entry].params]
        self.inputs = [np.ones([int(d) for d in k.shape], str(k.dtype)) for k in kinds]

    def compile(self, *instruments, module=None, level=3):
        tvm, original = self.tvm, module is None
        module = self.module if original else module
        with tvm.transform.PassContext(opt_level=level, instruments=list(instruments)):
            if IS_RELAY:
                return tvm.relay.build(module, self.target)
            with self.target:
                for each in self.passes if original else ():
                    module = each(module)
                module = late_pass()(module) if self.is_edited else module
            return tvm.compile(module, self.target)

    def infer(self, built):
        tvm = self.tvm
        if IS_RELAY:
            from tvm.contrib.graph_executor import GraphModule

            GraphModule(built["default"](tvm.cpu())).run(data=self.inputs[0])
        else:
            machine = tvm.relax.VirtualMachine(built, tvm.cpu())
            machine[self.entry](*map(tvm.runtime.tensor, self.inputs))

    def plain(self):
        started = time.perf_counter()
        built = self.compile()
        seconds = time.perf_counter() - started
        self.infer(built)
        return {"compile": seconds}

    def hand(self):
        """Stock TVM on the original and on each changed graph-level snapshot that it will take."""
        snapshots, depth = [self.module], []

        @self.tvm.ir.instrument.pass_instrument
        class Collect:
            def run_before_pass(self, module, info):
                depth.append(str(info.name))

            def run_after_pass(self, module, info):
                depth.pop()
                names = {variable.name_hint for variable in module.functions}
                if "FoldConstant" in depth or "main" not in names:
                    return
                main, last = module["main"], snapshots[-1]["main"]
                is_graph = "tir" not in type(main).__module__
                if is_graph and not (main.same_as(last) or is_equal(main, last)):
                    snapshots.append(type(module)(dict(module.functions.items())))

        from relaywatch.ir.compat.nodes import structural_equal as is_equal

        self.compile(Collect())
        done = 0
        for snapshot in snapshots:
            with suppress(Exception):
                self.infer(self.compile(module=snapshot, level=0))
                done += 1
        return {"note": f"{done} of {len(snapshots)} snapshots"}

    def watched(self, out, **options):
        from relaywatch import RelayWatch
        from relaywatch.execute.pool.idle import IDLE_WORKERS
        from relaywatch.watch.session import Session

        spent = [0.0]

        def timed(hook):
            def wrapper(*arguments):
                started = time.perf_counter()
                hook(*arguments)
                spent[0] += time.perf_counter() - started

            return wrapper

        Session._record = timed(Session._record)
        watch = RelayWatch(out=out, **options)
        self.compile(watch)
        IDLE_WORKERS.retire_all()
        report = watch.report
        ran = sum(step.status not in ("unchanged", "skipped") for step in report.steps)
        files = [path for path in out.rglob("*") if path.is_file()]
        weights = sum(path.stat().st_size for path in files if path.parent.name == "weights")
        rest = sum(path.stat().st_size for path in files) - weights
        sizes = f"{weights / 1e6:.0f} MB of distinct constants and {rest / 1e6:.0f} MB more"
        searched = sum(function.searched for function in report.coverage.functions)
        note = f"{report.verdict}, {ran} steps run, {searched} searched calls; {sizes}"
        return {"hooks": spent[0], "note": note}
