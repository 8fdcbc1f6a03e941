"""Searches for values and sizes on which a step is wrong, once the ordinary inputs show nothing.

`search.py` has the loop. It runs each candidate as a `trial.Trial`, which `judging.py` compares.
`branches.py` steers inputs towards untaken branches, and `conditions.py` says what a witness needs.
"""

from relaywatch.check.input_search.search import SearchResult, search_inputs, start_search
from relaywatch.check.input_search.space import input_space

__all__ = ["SearchResult", "input_space", "search_inputs", "start_search"]
