"""A user's AutoTVM template and auto_scheduler workload."""

from tvm import auto_scheduler, autotvm, te


@autotvm.template("relaywatch/row_sums")
def row_sums(rows, columns):
    """Wrong unless the tile divides the columns."""
    config = autotvm.get_config()
    config.define_knob("tile", [1, 4, 5, 7])
    tile = config["tile"].val
    x = te.placeholder((rows, columns), name="x")
    outer, inner = te.reduce_axis((0, columns // tile)), te.reduce_axis((0, tile))
    sums = te.compute((rows,), lambda i: te.sum(x[i, outer * tile + inner], axis=[outer, inner]))
    return te.create_schedule(sums.op), [x, sums]


@auto_scheduler.register_workload("relaywatch/product")
def product(size):
    a, b = (te.placeholder((size, size), name=name) for name in "ab")
    k = te.reduce_axis((0, size), "k")
    return [a, b, te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))]
