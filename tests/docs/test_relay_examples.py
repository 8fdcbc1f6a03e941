"""The manual's Python blocks that use Relay. Each must define all that it uses."""

import pytest
from example_kit import examples, run_example


@pytest.mark.parametrize("example", examples(for_relay=True))
def test_the_example_runs_and_gives_what_it_states(example):
    run_example(example, {})
