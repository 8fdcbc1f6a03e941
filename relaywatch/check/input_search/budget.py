"""Bounds a search by estimated work, and not by the clock, so that its verdict repeats."""

from __future__ import annotations

from relaywatch.check.executions.program import FunctionProgram
from relaywatch.data.cost import Cost
from relaywatch.data.signature import Sizes
from relaywatch.execute.jobs import EstimateCost

# Work is counted in iterations of an innermost loop.
_WORK_OF_A_NODE = 400_000  # to dispatch its kernel, and to evaluate its definition
_WORK_OF_A_BYTE = 4
_WORK_OF_A_SIMULATED_STORE = 5_000
_WORK, _MORE_FOR_EACH_NODE = 1_000_000_000, 1_000_000
_CALLS = 128
_THOROUGH_WORK, _THOROUGH_CALLS = 24, 4  # times as much
_WORK_TO_EXPLAIN, _CALLS_TO_EXPLAIN = 8_000_000_000, 300
_SIZE_SHARE = 4  # one larger size may take a quarter of the work


class OutOfWork(Exception):
    """A budget is spent."""


class Budget:
    """What is left to spend on the calls of one function. The first call is always allowed."""

    def __init__(self, program: FunctionProgram, nodes: int, work: int, calls: int) -> None:
        self._program, self._nodes = program, nodes
        self._total = self._work = work
        self._calls = calls
        self.simulated_stores = 0  # in one call of the last snapshot, at the usual sizes
        self._costs: dict[frozenset[tuple[str, int]], Cost] = {}

    @staticmethod
    def to_search(program: FunctionProgram, nodes: int, *, is_thorough: bool) -> Budget:
        """Return the budget of a search."""
        work = (_WORK + nodes * _MORE_FOR_EACH_NODE) * (_THOROUGH_WORK if is_thorough else 1)
        return Budget(program, nodes, work, _CALLS * (_THOROUGH_CALLS if is_thorough else 1))

    def to_explain(self) -> Budget:
        """Return a new budget, for finding what a witness needs."""
        budget = Budget(self._program, self._nodes, _WORK_TO_EXPLAIN, _CALLS_TO_EXPLAIN)
        budget.simulated_stores = self.simulated_stores
        return budget

    def cost(self, sizes: Sizes) -> Cost:
        """Return the cost of one call of the original."""
        key, program = frozenset(sizes.items()), self._program
        if key not in self._costs:
            job = EstimateCost(program.changes[program.start].snapshot, program.entry, sizes)
            answer = program.context.pool.ask(job)
            self._costs[key] = answer if isinstance(answer, Cost) else Cost()
        return self._costs[key]

    def work(self, sizes: Sizes) -> int:
        """Return the work of one call of the original."""
        cost = self.cost(sizes)
        memory = cost.parameters + cost.inner_tensors + cost.scratch
        return cost.iterations + memory * _WORK_OF_A_BYTE + self._nodes * _WORK_OF_A_NODE

    def _price(self, sizes: Sizes) -> int:
        """The work of one call, with that of simulating its GPU kernels."""
        if not self.simulated_stores:
            return self.work(sizes)
        usual = self.cost(self._program.argument_sets.sizes[-1]).iterations
        growth = max(1, self.cost(sizes).iterations / max(1, usual))
        return self.work(sizes) + int(self.simulated_stores * growth) * _WORK_OF_A_SIMULATED_STORE

    def affords(self, sizes: Sizes) -> bool:
        """Whether a call at these sizes fits in what is left."""
        work, usual = self._price(sizes), self._price(self._program.argument_sets.sizes[-1])
        if work > max(usual, self._total // _SIZE_SHARE):
            return False
        return self._calls > 0 and (work <= self._work or self._work == self._total)

    def spend(self, sizes: Sizes) -> None:
        """Count one call. Raises `OutOfWork` if it does not fit."""
        if not self.affords(sizes):
            raise OutOfWork
        self._work, self._calls = self._work - max(1, self._price(sizes)), self._calls - 1
