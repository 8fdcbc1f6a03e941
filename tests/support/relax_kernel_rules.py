"""A pass on TIR that applies one wrong rule: `--passes FILE:simplify('NAME')`.

A rule takes a node of the kind that it is listed under, and returns its replacement.
"""

from relaywatch.ir.compat.nodes import rewrite, tir

WRONG = {}


def wrong(kind):
    def register(rule):
        WRONG[rule.__name__] = kind, rule
        return rule

    return register


def simplify(name):
    kind, rule = WRONG[name]

    @tir.transform.prim_func_pass(opt_level=0, name="Simplify")
    def apply(function, _module, _context):
        return function.with_body(rewrite(function.body, [kind.__name__], rule))

    return apply


def is_number(expr):
    return isinstance(expr, tir.IntImm | tir.FloatImm)


@wrong(tir.FloorDiv)
def division_towards_zero(node):
    return tir.Div(node.a, node.b)


@wrong(tir.FloorMod)
def remainder_towards_zero(node):
    return tir.Mod(node.a, node.b)


@wrong(tir.Sub)
def nested_difference(node):
    is_nested = isinstance(node.b, tir.Sub)
    return tir.Sub(tir.Sub(node.a, node.b.a), node.b.b) if is_nested else node


@wrong(tir.LE)
def comparison_without_equality(node):
    return tir.LT(node.a, node.b)


@wrong(tir.Cast)
def inner_cast_dropped(node):
    is_nested = isinstance(node.value, tir.Cast)
    return node.value.value.astype(str(node.ty.dtype)) if is_nested else node


@wrong(tir.Max)
def bounds_in_the_other_order(node):
    if isinstance(node.a, tir.Min) and is_number(node.b) and is_number(node.a.b):
        return tir.Min(tir.Max(node.a.a, node.b), node.a.b)
    return node


@wrong(tir.Div)
def integer_division_of_each_term(node):
    if isinstance(node.b, tir.IntImm) and isinstance(node.a, tir.Add):
        return tir.Add(tir.Div(node.a.a, node.b), tir.Div(node.a.b, node.b))
    return node


@wrong(tir.For)
def long_loop_without_its_tail(node):
    if is_number(node.extent) and int(node.extent) >= 16 and int(node.extent) % 4:
        return tir.For(node.loop_var, node.min, node.extent // 4 * 4, node.kind, node.body)
    return node
