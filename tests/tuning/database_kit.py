"""MetaSchedule databases, written by TVM's own `JSONDatabase`."""

from pathlib import Path

import tvm
from tvm import relax, s_tir, te
from tvm.s_tir import meta_schedule as ms

TARGET = tvm.target.Target({"kind": "llvm", "num-cores": 2})


def _dense(a, b, bias):
    k = te.reduce_axis((0, a.shape[1]), "k")
    shape = (a.shape[0], b.shape[1])
    dot = te.compute(shape, lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="dot")
    return te.compute(shape, lambda i, j: te.max(dot[i, j] + bias[i, j], 0.0), name="out")


def _pad(a):
    doubled = te.compute(a.shape, lambda i, j: a[i, j] * 2, name="doubled")

    def element(i, j):
        return te.if_then_else(te.all(j >= 1, j <= a.shape[1]), doubled[i, j - 1], 0.0)

    return te.compute((a.shape[0], a.shape[1] + 2), element, name="padded")


def network(batch, width=8):
    """Calls `dense` twice and `pad` once."""
    builder = relax.BlockBuilder()
    shapes = {"x": (batch, width), "w": (width, width), "bias": (batch, width)}
    kind = getattr(relax, "TensorType", None) or relax.TensorStructInfo
    x, w, bias = (relax.Var(name, kind(shape, "float32")) for name, shape in shapes.items())
    with builder.function("main", [x, w, bias]):
        with builder.dataflow():
            y = builder.emit_te(_dense, x, w, bias, primfunc_name_hint="dense")
            y = builder.emit_te(_dense, y, w, bias, primfunc_name_hint="dense")
            y = builder.emit_output(builder.emit_te(_pad, y, primfunc_name_hint="pad"))
        builder.emit_func_output(y)
    return builder.get()


def workloads(module):
    """By kernel, as MetaSchedule extracts them."""
    with TARGET:
        fused = relax.get_pipeline("zero")(module)
    tasks = ms.relax_integration.extract_tasks(fused, TARGET)
    return {task.task_name: task.dispatched[0] for task in tasks}


def vectorised(schedule):
    _, j, k = schedule.get_loops("dot")
    outer, inner = schedule.split(j, schedule.sample_perfect_tile(j, 2, decision=[-1, 8]))
    schedule.reorder(k, outer, inner)
    schedule.vectorize(inner)


def parallel(schedule):
    schedule.parallel(schedule.get_loops("dot")[0])


def relu_inside_the_sum(schedule):
    """A bug of TVM's: the ReLU clamps every partial sum."""
    schedule.annotate(schedule.get_sblock("dot"), "note", 1)
    schedule.fuse_reduction_epilogue("dot", "out")
    schedule.unroll(schedule.get_loops("dot")[0])


def inlined(schedule):
    schedule.compute_inline("doubled")


def border_never_written(schedule):
    """A bug of TVM's: only the iterations that read the producer are kept."""
    tile, _ = schedule.split(schedule.get_loops("doubled")[1], [None, 4])
    schedule.reverse_compute_at("padded", tile)


def commit(database, workload, steps, seconds, target=TARGET):
    schedule = s_tir.Schedule(workload)
    steps(schedule)
    arguments = ms.arg_info.ArgInfo.from_prim_func(workload["main"])
    entry = database.commit_workload(workload)
    database.commit_tuning_record(
        ms.database.TuningRecord(schedule.trace, entry, [seconds], target, arguments)
    )


def write_database(folder, module, *records, target=TARGET):
    """Each record is a kernel's name, a schedule and a time."""
    Path(folder).mkdir()
    database, found = ms.database.JSONDatabase(work_dir=str(folder)), workloads(module)
    for kernel, steps, seconds in records:
        commit(database, found[kernel], steps, seconds, target)
    return database
