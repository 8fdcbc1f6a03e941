"""GPU threads on the interpreter: what they compute, and the faults that are always found."""

import numpy as np
import pytest
from interpreter_kit import OLD, run, script

from relaywatch.ir.tir.interpreter import NeverWritten, NoOpinion, OutOfBounds, Race, TooMuchWork

SYNCED, SYNC = frozenset({"shared", "shared.dyn"}), "T.tvm_storage_sync('shared')"
A = np.arange(1, 129, dtype="int32")


def allocation(name, size, scope, dtype="int32"):
    maker = "T.decl_buffer" if OLD else "T.alloc_buffer"
    return f"{name} = {maker}(({size},), '{dtype}', scope='{scope}')"


def kernel(*lines, blocks=2):
    """Thread `t` of block `b` is number `i` of 128. It has shared memory `s` and a register `r`."""
    start = [
        "def main(a: T.Buffer(128, 'int32'), out: T.Buffer(128, 'int32')):",
        f"b = T.launch_thread('blockIdx.x', {blocks})",
        allocation("s", 64, "shared"),
        allocation("r", 1, "local"),
        "t = T.launch_thread('threadIdx.x', 64)",
        "i: T.let[T.int32] = b * 64 + t",
    ]
    return script("\n    ".join([*start, *lines]))


def result(*lines, synced=SYNCED, **options):
    return run(kernel(*lines), A.copy(), np.zeros(128, "int32"), synced=synced, **options)[-1]


def shuffled(mode, value, lane, width=32):
    operands = f"T.tvm_warp_activemask(), {value}, {lane}, {width}, 32"
    return f"T.tvm_warp_shuffle{mode}({operands})"


MIRROR = ["s[t] = a[i]", "out[i] = s[63 - t]"]
MIRRORED = A.reshape(2, 64)[:, ::-1].ravel()
LANES = A.reshape(-1, 32)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([MIRROR[0], SYNC, MIRROR[1]], MIRRORED),
        (
            ["r[0] = a[i]", "for k in range(t % 3):", "    r[0] = r[0] * 2", "out[i] = r[0]"],
            A << (A - 1) % 64 % 3,
        ),
        (
            ["r[0] = 1", "while r[0] < a[i]:", "    r[0] = r[0] * 2", "out[i] = r[0]"],
            2 ** np.ceil(np.log2(A)),
        ),
        (
            ["if t < 9:", "    out[i] = 1", "else:", "    out[i] = 2"],
            np.tile([1] * 9 + [2] * 55, 2),
        ),
        (["if b == 1:", f"    {SYNC}", "out[i] = a[i]"], A),
        (
            [
                "if t < 16:",
                "    out[T.Ramp(b * 64 + t * 4, 1, 4)] = a[T.Ramp(b * 64 + t * 4 + 3, -1, 4)]",
            ],
            A.reshape(-1, 4)[:, ::-1].ravel(),
        ),
        (["out[i] = T.Select(i > 0, a[i - 1], 0)"], A - 1),
        ([f"out[i] = {shuffled('', 'a[i]', 3)}"], LANES[:, [3] * 32].ravel()),
        ([f"out[i] = {shuffled('', 'a[i]', 9, 8)}"], A.reshape(-1, 8)[:, [1] * 8].ravel()),
        ([f"out[i] = {shuffled('_down', 'a[i]', 2)}"], LANES[:, [*range(2, 32), 30, 31]].ravel()),
        ([f"out[i] = {shuffled('_up', 'a[i]', 2)}"], LANES[:, [0, 1, *range(30)]].ravel()),
    ],
)
def test_threads_compute_what_a_gpu_does(lines, expected):
    np.testing.assert_array_equal(result(*lines), expected)


@pytest.mark.parametrize(
    ("lines", "fault", "words"),
    [
        (
            MIRROR,
            Race,
            r"element 63 of s: thread 63 of block 0 writes it in `s\[\w+\] = a\[i\]`, "
            r"and thread 0 of block 0 reads it in `out\[i\] = s\[63 - \w+\]`, with no barrier",
        ),
        (["s[t] = a[i]", "out[i] = s[t ^ 1]"], Race, "thread 1 of block 0 writes it"),
        (["s[t] = a[i]", SYNC, "out[i] = s[63 - t]", "s[t] = 0"], Race, "reads it in .* writes it"),
        (["s[t] = a[i]", "T.tvm_storage_sync('warp')", MIRROR[1]], Race, "no barrier"),
        (["s[t // 2] = a[i]"], Race, "thread 0 of block 0 and thread 1 of block 0 write different"),
        (["s[t] = a[i]", "s[63 - t] = 0"], Race, "writes it in .* writes it"),
        (["s[t] = a[i]", SYNC, "s[t] = s[63 - t]"], Race, "no barrier"),
        (["s[t % 32] = a[t % 32]", "out[i] = s[(t + 1) % 32]"], Race, "no barrier"),
        (["out[t] = a[i]"], Race, "thread 0 of block 0 and thread 0 of block 1 write different"),
        (["out[i] = a[i]", SYNC, "a[i] = out[127 - i]"], Race, "nothing orders two blocks"),
        (["out[i] = a[i]", "a[i] = out[b * 64 + 63 - t]"], Race, "of out: .* no barrier"),
        (
            ["if t < 40:", f"    {SYNC}"],
            Race,
            "thread 0 of block 0 reaches a barrier, and thread 40",
        ),
        (["for k in range(t // 32):", f"    {SYNC}"], Race, "thread 32 of block 0 reaches a"),
        (["if t % 32 < 8:", f"    out[i] = {shuffled('_down', 'a[i]', 4)}"], Race, "from lane 8"),
        (
            ["if t < 63:", "    s[t] = a[i]", SYNC, MIRROR[1]],
            NeverWritten,
            "thread 0 of block 0 reads element 63 of s",
        ),
        (["if t != 5:", "    r[0] = 1", "out[i] = r[0] * 2"], NeverWritten, "thread 5 of block 0"),
        (["if r[0] > 0:", "    out[i] = 1"], NeverWritten, "element 0 of r"),
        (["out[i] = a[r[0] * 0 + r[0]]"], NeverWritten, "element 0 of r"),
        (["s[t + 1] = 0"], OutOfBounds, "thread 63 of block 0 writes element 64 of s"),
        (["r[0] = a[i - 1]"], OutOfBounds, "thread 0 of block 0 reads element -1 of a"),
    ],
)
def test_a_fault_is_found_and_named(lines, fault, words):
    with pytest.raises(fault, match=words):
        result(*lines)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["out[t] = a[t]"], [*A[:64], *[0] * 64]),
        (["s[t % 32] = a[t % 32]", "out[i] = s[t % 32]"], np.tile(A[:32], 4)),
        (["s[t] = a[i]", SYNC, "s[t] = a[i]", MIRROR[1]], MIRRORED),
        (["s[t] = a[i]", "T.tvm_storage_sync('warp')", "out[i] = s[t ^ 1]"], (A - 1 ^ 1) + 1),
        (["s[t] = a[i]", SYNC, "s[t] = s[t ^ 1]", "out[i] = s[t]"], (A - 1 ^ 1) + 1),
        (["out[t] = t + 1", SYNC, "if b == 1:", "    out[i] = out[63 - t]"], [*A[:64], *A[63::-1]]),
        (
            [
                "if t % 32 < 2:",
                "    r[0] = a[i]",
                f"r[0] = r[0] + {shuffled('_down', 'r[0]', 1)}",
                "if t % 32 == 0:",
                "    out[i] = r[0]",
            ],
            np.where(A % 32 == 1, 2 * A + 1, 0),
        ),
    ],
    ids=[
        "equal",
        "read by each writer",
        "rewritten",
        "warp barrier",
        "one statement of a warp",
        "by both blocks",
        "unused lanes",
    ],
)
def test_equal_writes_and_what_tvm_relies_on_in_a_warp_are_no_fault(lines, expected):
    np.testing.assert_array_equal(result(*lines), expected)


def test_a_barrier_is_missing_only_once_that_scope_has_had_its_barriers_placed():
    np.testing.assert_array_equal(result(*MIRROR, synced=frozenset({"shared.dyn"})), MIRRORED)
    with pytest.raises(Race, match="different values"):
        result("s[0] = t", synced=frozenset())


def test_a_scatter_may_be_given_equal_indices_but_may_not_accumulate():
    index = "at: T.let[T.int32] = a[i] % 3"
    assert result(index, "out[at] = a[i]")[:4].tolist() == [126, 127, 128, 0]
    with pytest.raises(Race, match="reads it"):
        result(index, "out[at] = out[at] + a[i]")


def test_blocks_in_different_batches_still_race():
    function = kernel("if b % 299 == 0 and t == 0:", "    out[0] = b + 1", blocks=300)
    with pytest.raises(Race, match=r"block 0 writes .* block 299 writes"):
        run(function, A.copy(), np.zeros(128, "int32"))


def test_types_that_share_dynamic_memory_race_by_their_bytes():
    start = [
        allocation("raw", 256, "shared.dyn", "uint8"),
        "words = T.decl_buffer(64, 'int32', data=raw.data, scope='shared.dyn')",
        "words[t] = a[i]",
    ]
    np.testing.assert_array_equal(result(*start, "out[i] = T.Cast('int32', raw[t * 4])"), A)
    with pytest.raises(Race, match="element 5 of raw: thread 1 of block 0 writes"):
        result(*start, "out[i] = T.Cast('int32', raw[(t * 4 + 5) % 256])")


def test_atomic_updates_do_not_race_with_each_other_but_do_with_a_load():
    add = "r[0] = T.call_extern('int32', 'atomicAdd', T.address_of(out[t % 2]), a[i])"
    assert result(add)[:3].tolist() == [A[::2].sum(), A[1::2].sum(), 0]
    counted = "out[1 + T.call_extern('int32', 'atomicAdd', T.address_of(out[0]), 1)] = 7"
    assert result("if i < 9:", f"    {counted}")[:11].tolist() == [9, *[7] * 9, 0]
    with pytest.raises(Race, match="atomically updates"):
        result(add, "a[i] = out[0]")


def test_warp_memory_is_passed_between_lanes_with_no_barrier():
    lines = [allocation("w", 32, "warp"), "w[t % 32] = a[i]", "out[i] = w[31 - t % 32]"]
    np.testing.assert_array_equal(result(*lines), LANES[:, ::-1].ravel())


def tiles(*lines):
    """Two warps each have a 16×16 tile of `a` and of `out`, from `at`, and fragments x, y and z."""
    scopes = (
        ["metal.simdgroup"] * 3
        if "simdgroup" in lines[0]
        else ["wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator"]
    )
    start = [
        "def main(a: T.Buffer(512, 'float16'), out: T.Buffer(512, 'float16')):",
        "warp = T.launch_thread('threadIdx.y', 2)",
        "lane = T.launch_thread('threadIdx.x', 32)",
        *(
            allocation(name, 256, scope, "float16")
            for name, scope in zip("xyz", scopes, strict=True)
        ),
        "at: T.let[T.int32] = warp * 256",
    ]
    a = np.random.default_rng(0).integers(-4, 5, (2, 16, 16)).astype("float16")
    function = script("\n    ".join([*start, *lines]))
    return a, run(function, a.ravel(), np.zeros(512, "float16"))[-1].reshape(2, 16, 16)


WMMA = [
    "T.tvm_fill_fragment(z.data, 16, 16, 16, 0, T.float32(1))",
    "T.tvm_load_matrix_sync(x.data, 16, 16, 16, 0, T.address_of(a[at]), 16, 'row_major')",
    "T.tvm_load_matrix_sync(y.data, 16, 16, 16, 0, T.address_of(a[0]), 16, 'col_major')",
    "T.tvm_mma_sync(z.data, 0, x.data, 0, y.data, 0, z.data, 0)",
    "T.tvm_store_matrix_sync(z.data, 16, 16, 16, 0, T.address_of(out[at]), 16, 'row_major')",
]


def test_a_warp_multiplies_tiles_on_tensor_cores():
    a, out = tiles(*WMMA)
    np.testing.assert_array_equal(out, a @ a[0].T + 1)
    with pytest.raises(NeverWritten, match="of z"):
        tiles(*WMMA[1:])
    with pytest.raises(Race, match="diverge"):
        tiles(*WMMA[:-1], "if lane < 16:", f"    {WMMA[-1]}")
    with pytest.raises(Race, match="disagree"):
        tiles(*WMMA[:-1], WMMA[-1].replace("[at]", "[at + lane]"))


@pytest.mark.skipif(OLD, reason="TVM 0.16 has no simdgroup intrinsics")
def test_a_simdgroup_multiplies_tiles():
    a, out = tiles(
        "T.metal.make_filled_simdgroup_matrix(z.data, 1, T.float32(1), 8, 8)",
        "T.metal.simdgroup_load(x.data, 0, T.address_of(a[at]), 16, 8, 8, T.bool(False))",
        "T.metal.simdgroup_load(y.data, 2, T.address_of(a[8]), 16, 8, 8, T.bool(True))",
        "T.metal.simdgroup_multiply_accumulate(z.data, 0, x.data, 0, y.data, 2, z.data, 1)",
        "T.metal.simdgroup_store(z.data, 0, T.address_of(out[at]), 16, 8, 8, T.bool(False))",
    )
    np.testing.assert_array_equal(out[:, :8, :8], a[:, :8, :8] @ a[0, :8, 8:].T + 1)


def test_an_unknown_intrinsic_and_too_much_work_get_no_opinion():
    with pytest.raises(NoOpinion, match="call to clock"):
        result("out[i] = T.call_extern('int32', 'clock')")
    with pytest.raises(TooMuchWork):
        result("for k in range(1000000000):", "    out[i] = k", max_stores=10**8)
