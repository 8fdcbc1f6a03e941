"""Kernels to schedule, and primitives that TVM applies wrongly, on either TVM."""

import tvm
from tvm import te

from relaywatch.ir.schedules import schedule_class

Schedule = schedule_class()


def matmul(size=8):
    a, b = (te.placeholder((size, size), name=name) for name in "AB")
    k = te.reduce_axis((0, size), "k")
    c = te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="C")
    return tvm.IRModule({"main": te.create_prim_func([a, b, c])})


def tiled(module, factor=4):
    schedule = Schedule(module)
    i, j, k = schedule.get_loops("C")
    outer, inner = schedule.split(i, [None, factor])
    schedule.reorder(outer, j, k, inner)
    schedule.cache_read("C", 0, "global")
    schedule.decompose_reduction("C", j)
    return schedule


def padded():
    a = te.placeholder((8,), name="a")
    doubled = te.compute((8,), lambda i: a[i] * 2, name="doubled")
    out = te.compute(
        (10,), lambda i: te.if_then_else(te.all(i >= 1, i < 9), doubled[i - 1], 0.0), name="out"
    )
    return tvm.IRModule({"main": te.create_prim_func([a, out])})


def without_border(module):
    """`reverse_compute_at` drops the iterations of a pad that do not read its producer."""
    schedule = Schedule(module)
    tile, lane = schedule.split(schedule.get_loops("doubled")[0], [None, 4])
    schedule.unroll(lane)
    schedule.reverse_compute_at("out", tile)
    schedule.annotate(tile, "note", 1)
    return schedule


WRONG_LINE = without_border.__code__.co_firstlineno + 5


def build(module):
    return tvm.build(module, target="llvm")
