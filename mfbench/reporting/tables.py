"""Selection of a report's tables by name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from mfbench.reporting.breakdowns import build_breakdown_table
from mfbench.reporting.comparisons import (
    MethodComparison,
    add_significance_marks,
    build_comparison_table,
    compare_all_pairs,
    compare_with_baseline,
)
from mfbench.reporting.formatting import ReportTable
from mfbench.reporting.grid import ResultGrid
from mfbench.reporting.metrics import (
    build_metric_table,
    build_plugin_metric_tables,
    build_summary_table,
)
from mfbench.reporting.published_tables import (
    build_leaderboards,
    build_other_test_set_tables,
    build_published_table,
)
from mfbench.reporting.ranking import build_new_user_table, build_ranking_tables
from mfbench.reporting.rating import (
    build_calibration_table,
    build_cold_start_table,
    build_rmse_table,
)
from mfbench.reporting.solvers import build_convergence_table, build_problem_tables
from mfbench.reporting.studies.sweeps import Sweep, iter_sweeps
from mfbench.reporting.studies.tables import (
    build_check_table,
    build_plot_data_tables,
    build_setup_table,
)
from mfbench.reporting.timing import build_dfc_table, build_resource_table, build_speed_table


def build_tables(
    grid: ResultGrid,
    table_names: Sequence[str],
    *,
    baseline: str | None,
    metrics: Sequence[str],
    brief: bool,
    mark_significance: bool,
) -> list[ReportTable]:
    """Build the tables in `table_names`, in that order, omitting those without rows.

    `metrics` are those of the summary table. `brief` omits the data tables of a study's plots.
    `mark_significance` marks the significant differences in each table that shows an objective.
    """
    sweeps = list(iter_sweeps(run for run in grid.runs if run.study))
    complete_grid = grid
    grid = grid.exclude_studies()
    rating_grid = grid.filter_by_layout("errors")
    ranking_grid = grid.filter_by_layout("lists")
    problem_grid = grid.filter_by_layout("problems")
    # Each of these is one table of comparisons, and so one family for Holm's correction.
    paired_grids = (rating_grid, ranking_grid, problem_grid)

    @cache
    def get_baseline_comparisons() -> list[list[MethodComparison]]:
        return [compare_with_baseline(paired_grid, baseline) for paired_grid in paired_grids]

    @cache
    def get_pair_comparisons() -> list[list[MethodComparison]]:
        return [compare_all_pairs(paired_grid) for paired_grid in paired_grids]

    builders: dict[str, Callable[[], Iterable[ReportTable]]] = {
        "study": lambda: _build_study_tables(sweeps, brief),
        "summary": lambda: [build_summary_table(complete_grid, metrics)],
        "rmse": lambda: [build_rmse_table(rating_grid)],
        "cold-start": lambda: map(build_cold_start_table, rating_grid.columns),
        "ranking": lambda: build_ranking_tables(ranking_grid, is_primary_cutoff=True),
        "new-users": lambda: map(build_new_user_table, ranking_grid.columns),
        "problems": lambda: build_problem_tables(problem_grid),
        "leaderboard": lambda: build_leaderboards(grid),
        "other-test-sets": lambda: build_other_test_set_tables(grid),
        "speed": lambda: [build_speed_table(grid)],
        "dfc": lambda: [build_dfc_table(grid)],
        "published": lambda: map(build_published_table, paired_grids),
        "baseline": lambda: [
            build_comparison_table("baseline", family) for family in get_baseline_comparisons()
        ],
        "pairs": lambda: [
            build_comparison_table("pairs", family) for family in get_pair_comparisons()
        ],
        "metrics": lambda: [
            build_metric_table(rating_grid, "mae"),
            *build_ranking_tables(ranking_grid, is_primary_cutoff=False),
            *build_plugin_metric_tables(grid),
        ],
        "intervals": lambda: [build_calibration_table(rating_grid)],
        "solvers": lambda: [build_convergence_table(rating_grid)],
        "resources": lambda: [build_resource_table(grid)],
        "activity": lambda: [build_breakdown_table(column, "activity") for column in grid.columns],
        "popularity": lambda: [
            build_breakdown_table(column, "popularity") for column in grid.columns
        ],
    }
    tables = [table for name in table_names for table in builders[name]() if table.rows]
    for table in tables:
        if mark_significance and table.objective_cells:
            for index, baseline_family in enumerate(get_baseline_comparisons()):
                family = baseline_family or get_pair_comparisons()[index]
                add_significance_marks(table, family, has_baseline=bool(baseline_family))
    return tables


def _build_study_tables(sweeps: list[Sweep], brief: bool) -> Iterator[ReportTable]:
    for sweep in sweeps:
        yield build_check_table(sweep)
        yield build_setup_table(sweep)
        if not brief:
            yield from build_plot_data_tables(sweep)
