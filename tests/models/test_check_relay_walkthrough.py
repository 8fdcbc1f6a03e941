"""The walk-through in the manual, which rests on a real bug in Relay."""

import re
from pathlib import Path

import pytest
from model_kit import framework, quick_check

MANUAL = Path(__file__).parents[2] / "docs" / "models.md"


@pytest.mark.frameworks
def test_the_manuals_pruned_model_is_laid_on_the_pass_that_the_manual_names():
    framework("keras")
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], {})
    assert quick_check("pruned.h5").blame == ("drift", "ForwardFoldScaleAxis")
    mended = quick_check("pruned.h5", "--disable-pass", "ForwardFoldScaleAxis")
    assert mended.blame == ("clean", None)
