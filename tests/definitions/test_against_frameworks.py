"""Each definition gives what PyTorch or ONNX Runtime gives, on seeded random calls."""

import cases  # noqa: F401
import numpy as np
import pytest
from definition_kit import CASES, Draw

from relaywatch.data.operators import Operator
from relaywatch.definitions import evaluate
from relaywatch.definitions.registry import DEFINITIONS

CALLS = 40


def test_every_relax_definition_has_a_case():
    assert {name for name in DEFINITIONS if name.startswith("relax.")} - set(CASES) == set()


@pytest.mark.torch
@pytest.mark.parametrize("name", CASES)
def test_a_definition_agrees_with_a_framework(name):
    draw, compared, elements = Draw(name), 0, 0
    for number in range(CALLS):
        drawn = CASES[name](draw)
        operator = Operator(name, tuple(drawn.attrs.items()))
        results = evaluate(operator, drawn.arguments, ("float32", "float64")[number % 2])
        expected = drawn.expected if isinstance(drawn.expected, tuple | list) else [drawn.expected]
        for got, want in zip(results, expected, strict=True):
            is_defined = ~np.ma.getmaskarray(got)
            if want is None:
                assert not is_defined.any()
                continue
            want = np.asarray(want.detach() if hasattr(want, "detach") else want)
            assert (got.shape, got.dtype.kind) == (want.shape, want.dtype.kind), operator
            got, want = np.ma.getdata(got)[is_defined], want[is_defined]
            np.testing.assert_allclose(got, want, 1e-4, 2e-5, err_msg=str(operator))
            compared, elements = compared + got.size, elements + is_defined.size
    assert compared > elements / 2, "it leaves too much open"
