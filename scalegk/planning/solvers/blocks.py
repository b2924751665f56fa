"""The solver by blocks: for environments or traits that are independent but for a few common factors."""

import numpy as np

from scalegk.inference.model.blocks import Reach, best_blocks
from scalegk.inference.model.covariance import CovarianceStructure
from scalegk.linalg.column_space import FixedSpace
from scalegk.linalg.contract import Solver
from scalegk.linalg.covariance import Covariance
from scalegk.linalg.solvers.blocks import BlockedTerm, BlocksSolver
from scalegk.linalg.structured_term import StructuredTerm
from scalegk.planning.costs import FLOPS, Cost, Passes, total
from scalegk.planning.layout import Layout
from scalegk.planning.solvers.base import AsEffects, SolverKind
from scalegk.planning.workload import Workload
from scalegk.runtime.scratch import Scratch

_FEW_RECORDS = 600  # up to here overheads decide, and Cholesky has fewer tasks
_SHARE_OF_PEAK = 0.55  # of the rate of large products, that whole fits reach
_CORE_MATRICES = 2.5  # among the common effects, that one evaluation holds at its peak
_BLOCK_MATRICES = 6  # that the task of one block holds


class ByBlocks(SolverKind):
    """An exact solver that holds the matrix among the common effects in one task."""

    name = "blocks"
    preference = 20
    exact = True

    def refusal(self, workload: Workload) -> str | None:
        if workload.blocks:
            return None
        return (
            "The blocks solver takes environments or traits whose covariance is diag, cs or a faK that is estimated, "
            "beside main effects. Use cholesky."
        )

    def is_worth_trying(self, workload: Workload) -> bool:
        return workload.records > _FEW_RECORDS

    def most_fits_per_pass(self, layout: Layout) -> int:
        return 1

    def passes(self, layout: Layout) -> Passes:
        return super().passes(layout)._replace(distributed=False)

    def cost(self, layout: Layout, of_passes: Cost) -> Cost:
        workload = layout.workload
        assert workload.blocks is not None
        sizes = np.array(workload.blocks.sizes, float)
        common = workload.blocks.common_effects
        of_one_solve = 2 * (2 * np.sum(sizes**2) + common**2)
        evaluations = workload.evaluations + workload.traits_with_errors / workload.traits
        solves = evaluations * (workload.parameters + workload.fixed)
        if layout.reliability == "exact":
            solves += workload.predicted_values * workload.targets
        if workload.leave_one_out or workload.traits > 1:
            solves += workload.records * workload.fits
        slowdown = layout.capacity.threads / layout.capacity.threads_each  # Only one worker's threads are busy.
        flops = slowdown * (evaluations * workload.blocks.flops + solves * of_one_solve)
        seconds = flops / (_SHARE_OF_PEAK * FLOPS)
        of_tasks = max(
            _BLOCK_MATRICES * sizes.max() ** 2 + 2 * sizes.max() * common, 4 * workload.records * layout.tile_size
        )
        numbers = _CORE_MATRICES * common**2 + np.sum(sizes**2) + layout.capacity.threads_each * of_tasks
        return total(of_passes, Cost(running=8 * numbers, seconds=seconds, tasks=3 * len(sizes) * evaluations))

    def make(
        self, layout: Layout, scratch: Scratch, as_effects: AsEffects, covariance: Covariance, fixed: FixedSpace
    ) -> Solver:
        structure = covariance.structure
        assert isinstance(structure, CovarianceStructure)
        blocks = best_blocks(structure.components, structure.families, len(structure.sample), structure.trait_count)
        assert blocks is not None
        terms = []
        for k, (component, reach) in enumerate(zip(structure.components, blocks.reaches, strict=True)):
            pieces = structure.pieces(component, structure.coefficients(component))
            term = StructuredTerm(pieces, structure.families[k], [each.similarity for each in component.groupings])
            terms.append(BlockedTerm(term, blocks.same_block[k], reach is Reach.FACTORS, reach is Reach.ACROSS))
        threads = 1 if layout.capacity.workers else layout.capacity.threads
        return BlocksSolver(covariance, fixed, terms, blocks.block[structure.record, structure.trait], threads)
