"""The public Python calls behind the commands. Imports are lazy because numba is slow to load."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mfbench.utils.errors import InputError, check_positive_counts

if TYPE_CHECKING:
    from mfbench.algorithms.base import Algorithm
    from mfbench.algorithms.plugin_loader import PluginSources
    from mfbench.data.ratings import Dataset
    from mfbench.estimators.decomposition.solver import Parts
    from mfbench.estimators.predictor import Predictor
    from mfbench.experiment.records import Record

DEFAULT_RUNS_DIRECTORY = Path("runs")


def run(
    config: Any,
    *,
    task: str | None = None,
    out: str | Path | None = None,
    settings: Mapping[str, Any] = {},
    force: bool = False,
    threads: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    save_tuned: str | Path | None = None,
    plugins: "PluginSources" = (),
    **options: Any,
) -> "list[Record]":
    """Run a config, or compare the default algorithms on a dataset.

    Parameters
    ----------
    config : str, Path, mapping or table
        A YAML file, the name of a bundled config, or a mapping with a config's content, in which
        a subclass of `Algorithm` may replace an algorithm's name. Any other source that `load`
        accepts is run with the bundled config `compare`, or `compare-ranking` for ranking.
    task : str, optional
        Overrides the config's `task`. For a dataset, the default is ranking if it has counts, no
        ratings or a `threshold`, and otherwise rating.
    out : str or Path, optional
        The directory for the records. Defaults to `runs/` followed by the config's name.
    settings : mapping
        Config keys to override, as in `{"split.repeats": 1}`.
    force : bool
        Repeat runs that already have a record in `out`.
    threads : int, optional
        The maximum number of threads. Defaults to one per core.
    jobs : int
        The number of worker processes on this machine.
    scheduler : str, optional
        The address of a Dask scheduler whose workers execute the runs.
    save_tuned : str or Path, optional
        A new file for the config with the values that tuning and early stopping selected.
    plugins : list
        Custom algorithms and metrics: Python files, subclasses of `Algorithm`, or functions.
    **options
        Read options for the ratings, as in `load`.

    Returns
    -------
    list of Record
        One record per run, whether newly computed or read from `out`.
    """
    from mfbench.experiment.config.arguments import build_config
    from mfbench.experiment.config.tuned_export import write_tuned_config
    from mfbench.experiment.execution.runner import run_config

    check_positive_counts(threads=threads, jobs=jobs)
    if scheduler and jobs > 1:
        raise InputError(
            f"jobs={jobs} cannot be combined with `scheduler`, because the cluster's workers "
            "determine the number of jobs. Omit --jobs."
        )
    experiment = build_config(config, task, settings, plugins, options, threads)
    if save_tuned and Path(save_tuned).exists():
        raise InputError(f"{save_tuned} already exists. Save the tuned config under a new name.")
    output_directory = DEFAULT_RUNS_DIRECTORY / experiment.name if out is None else Path(out)
    records = run_config(experiment, output_directory, force, threads, jobs, scheduler)
    if save_tuned:
        write_tuned_config(experiment, records, Path(save_tuned))
    return records


def prune(
    folder: str | Path,
    *,
    labels: Iterable[str] = (),
    datasets: Iterable[str] = (),
    outdated: bool = False,
    dry_run: bool = False,
) -> "list[Record]":
    """Remove the selected records, and pack the others into one file per output directory.

    Records that newer records supersede are always removed, and corrupt ones are moved to
    `corrupt-records.txt`. Files that mfbench did not write are never changed.

    Parameters
    ----------
    folder : str or Path
        An output directory of `run`, or any of its ancestors.
    labels, datasets : list of str
        Remove the records of these methods, or on these datasets. If both are given, a record must
        match both. Names are as the report shows them, and `*` is a wildcard.
    outdated : bool
        Remove the records whose label and dataset name were later run with other settings, code
        or data in the same output directory.
    dry_run : bool
        Return the selected records without changing any file.

    Returns
    -------
    list of Record
        The records selected for removal.
    """
    from mfbench.experiment.pruning import prune_directory
    from mfbench.reporting.labels import assign_display_names, filter_records

    def match_names(records: "list[Record]") -> list[bool]:
        named_records = assign_display_names(records)
        matching_ids = set(map(id, filter_records(named_records, list(labels), list(datasets))))
        return [id(record) in matching_ids for record in named_records]

    matcher = match_names if labels or datasets else None
    return prune_directory(Path(folder), matcher, outdated, dry_run)


def load(source: Any, **options: Any) -> "Dataset":
    """Load a dataset of ratings.

    Parameters
    ----------
    source : str, Path or table
        A file, a directory, an archive, a dataset name, a DataFrame, a SciPy sparse matrix or a
        list of rows.
    **options
        The keys of a dataset entry in a config, such as `columns`, `missing` or `test`.

    Returns
    -------
    Dataset
        The ratings, with their user and item ids.
    """
    from mfbench.datasets.arguments import parse_source

    ratings_source = parse_source(source, options)
    return ratings_source.apply_filters(ratings_source.read())


def split(
    source: Any,
    output: str | Path,
    split: Any = "random",
    *,
    task: str | None = None,
    seed: int = 0,
    with_validation: bool = False,
    **options: Any,
) -> list[Path]:
    """Write the training and test sets that a config with this task, split and seed uses.

    Parameters
    ----------
    source : str, Path or table
        Any source that `load` accepts.
    output : str or Path
        A new or empty directory.
    split : str or mapping
        A config's `split`, such as `{"method": "kfold", "folds": 10}`.
    task : str, optional
        `rating` or `ranking`. By default it is inferred from the data, as in `run`.
    seed : int
        The random seed.
    with_validation : bool
        Move the validation set from the training file to a file of its own.
    **options
        Read options for the ratings, as in `load`.

    Returns
    -------
    list of Path
        For each split: its training file, any validation and history files, and its test file.
    """
    from mfbench.datasets.arguments import parse_source
    from mfbench.experiment.config.datasets import parse_split
    from mfbench.experiment.split_export import export_splits
    from mfbench.utils.config_document import ConfigDocument

    splitter = parse_split(ConfigDocument("", split), split)
    ratings_source = parse_source(source, options)
    return export_splits(ratings_source, task, splitter, seed, Path(output), with_validation)


def evaluate(
    output: Any,
    train: Any,
    test: Any,
    *,
    task: str | None = None,
    label: str | None = None,
    metric: str | None = None,
    cutoffs: list[int] | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> "list[Record]":
    """Score another tool's predictions or lists on a split, and save the result as a record.

    Parameters
    ----------
    output : str, Path, DataFrame, or a list of those
        Rows of user, item and score: a prediction for each test pair, or each test user's top
        items. A list holds runs of one method with different seeds.
    train, test : str, Path or DataFrame
        The training and test sets.
    task : str, optional
        `rating` or `ranking`. By default it is inferred from the data, as in `run`.
    label : str, optional
        The method's name in reports. Defaults to the name of the output file.
    metric : str, optional
        The primary ranking metric. Defaults to that of the runs on this split in `out`, or else to
        `ndcg@10`.
    cutoffs : list of int, optional
        The list lengths to evaluate. Defaults to 10 and 20, as far as the lists reach.
    out : str or Path, optional
        The directory for the records. Defaults to `runs/` followed by the name of `train`.
    **options
        Read options for the split, as in `load`, and its `validation` and `history` files.

    Returns
    -------
    list of Record
        One record per output.

    Raises
    ------
    InputError
        If an output does not match the split.
    """
    from mfbench.experiment.external_results import evaluate_outputs, load_split_config

    config = load_split_config(train, {"test": test, **options}, task, metric, cutoffs)
    output_directory = DEFAULT_RUNS_DIRECTORY / config.name if out is None else Path(out)
    search_directory = DEFAULT_RUNS_DIRECTORY if out is None else output_directory
    return evaluate_outputs(output, config, label, bool(metric), output_directory, search_directory)


def fit(
    source: Any,
    algorithm: "str | type[Algorithm] | Algorithm | None" = None,
    output: str | Path | None = None,
    *,
    task: Literal["rating", "ranking"] | None = None,
    params: Mapping[str, Any] = {},
    tune: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    plugins: "PluginSources" = (),
    force: bool = False,
    **options: Any,
) -> "Predictor":
    """Fit a model to all the ratings or events.

    Parameters
    ----------
    source : str, Path, table or Dataset
        Any source that `load` accepts, or its result.
    algorithm : str or Algorithm, optional
        One of `names("algorithms")`, or a subclass or an instance of `Algorithm`. By default, a few
        candidates are compared on validation data.
    output : str or Path, optional
        The file in which to save the model.
    task : {"rating", "ranking"}, optional
        Defaults to ranking for events and counts, or if the algorithm supports only ranking. For
        ratings without an `algorithm`, the default is one model for each task.
    params : mapping
        The algorithm's parameters, which `describe` lists.
    tune : int, optional
        The number of trials with which to tune the other parameters on validation data.
    seed : int
        The random seed.
    threads : int, optional
        The maximum number of threads. Defaults to one per core.
    plugins : list
        Custom algorithms and metrics: Python files, subclasses of `Algorithm`, or functions.
    force : bool
        Overwrite `output` even if it is not a model.
    **options
        Read options for the ratings, as in `load`, including `user_features` and `item_features`.

    Returns
    -------
    Predictor
        The fitted model.
    """
    from mfbench.algorithms.plugin_loader import PluginLoader
    from mfbench.datasets.arguments import parse_source
    from mfbench.estimators.persistence import check_model_path
    from mfbench.estimators.predictor import Predictor
    from mfbench.estimators.training import FitOptions, train_model
    from mfbench.utils.config_document import convert_numpy_values

    check_positive_counts(threads=threads, tune=tune)
    seed, tune = convert_numpy_values((seed, tune))
    algorithm_name, params = PluginLoader(plugins).parse_algorithm(algorithm, params)
    fit_options = FitOptions.from_arguments(algorithm_name, params, task, tune, seed, threads)
    ratings_source = parse_source(source, options)
    if output:
        check_model_path(Path(output), force)
    predictor = Predictor(train_model(ratings_source, fit_options, will_save=bool(output)))
    if output:
        predictor.save(output, force=force)
    return predictor


def load_model(path: str | Path, *, plugins: "PluginSources" = ()) -> "Predictor":
    """Load a saved model.

    Parameters
    ----------
    path : str or Path
        A file that `fit` or `Predictor.save` wrote.
    plugins : list
        For a model of a custom algorithm, its class or the Python file that defines it.

    Returns
    -------
    Predictor
        The saved model.
    """
    from mfbench.algorithms.plugin_loader import PluginLoader
    from mfbench.estimators.persistence import read_saved_model
    from mfbench.estimators.predictor import Predictor

    PluginLoader(plugins)
    return Predictor(read_saved_model(Path(path)))


def complete(
    source: Any,
    output: str | Path | None = None,
    *,
    details: bool = False,
    standard_errors: str | Path | None = None,
    factors: str | Path | None = None,
    imputations: int | None = None,
    bounds: Any = None,
    force: bool = False,
    plugins: "PluginSources" = (),
    seed: int = 0,
    threads: int | None = None,
    **params: Any,
) -> Any:
    """Impute the missing entries of a matrix. Observed entries are preserved.

    A number is imputed with its conditional mean, and a category with its likeliest value. Ids and
    dates are passed through.

    The rank and the noise level are estimated, and the error on held-out entries is logged to
    standard error. A `MatrixWarning` is issued for entries that the data does not determine.

    Parameters
    ----------
    source : str, Path, array, DataFrame or sparse matrix
        The matrix. An entry is missing if it is NaN, masked, empty, or not stored in a sparse
        matrix.
    output : str or Path, optional
        A file for the completed matrix. Its extension determines the format.
    details : bool
        Return a `Completed`, which also has the standard errors, the factors and the summary.
    standard_errors, factors : str or Path, optional
        Files for the standard errors and the factors. The factors are saved in an `.npz`, as
        `left` and `right`.
    imputations : int, optional
        Draw this many random imputations, and return them as a list. They are written in place of
        `output`, to files such as `filled-1.csv` for `filled.csv`.
    bounds : (float, float) or dict, optional
        The lowest and highest imputed value, for all columns or by column name or index. None
        selects a natural bound: 0 for a non-negative column, and 1 for fractions.
    force : bool
        Overwrite existing files.
    plugins : list
        Plugin files or algorithm classes, which `solver` can name.
    seed : int
        The random seed that selects the held-out entries and the imputations.
    threads : int, optional
        The maximum number of threads. Defaults to one per core.
    **params
        The parameters of `auto-complete`, such as `rank`, or the name of a `solver` and its
        parameters. Also the read options `header`, `row_names`, `missing`, `sheet` and `variable`.

    Returns
    -------
    array, DataFrame, list or Completed
        The same type as `source`, with the same labels. A file with row or column names gives a
        DataFrame. A sparse matrix always gives a `Completed`, which stays in factored form.
    """
    from mfbench.algorithms.plugin_loader import PluginLoader
    from mfbench.estimators.completion.pipeline import Completion, OutputPaths
    from mfbench.estimators.completion.solver import make_completion_algorithm
    from mfbench.estimators.matrix_pipeline import draw_seed, run_matrix_pipeline
    from mfbench.io.matrices.arguments import normalize_source, pop_matrix_options

    check_positive_counts(threads=threads, imputations=imputations)
    output_paths = OutputPaths.from_arguments(output, standard_errors, factors, imputations)
    output_paths.validate_paths(force)
    read_options = pop_matrix_options(params, "complete")
    algorithm = make_completion_algorithm(params, PluginLoader(plugins))
    operation = Completion(
        output_paths, read_options, algorithm, bounds, imputations, threads, draw_seed(seed)
    )
    completion = run_matrix_pipeline(operation, normalize_source(source))
    if details or hasattr(source, "tocsr"):
        return completion
    return completion.imputations if imputations else completion.filled


def decompose(
    source: Any,
    output: str | Path | None = None,
    *,
    threads: int | None = None,
    **params: Any,
) -> "Parts":
    """Decompose a matrix into low-rank, sparse and noise components.

    The rank and the noise level are estimated. A `MatrixWarning` is issued for entries that the
    data does not determine, and if the decomposition shows signs of failure.

    Parameters
    ----------
    source : str, Path, array or DataFrame
        The matrix. A path names a table, an array, a video, or a directory or archive of images or
        word counts.
    output : str or Path, optional
        A new or empty directory for the components.
    threads : int, optional
        The maximum number of threads. Defaults to one per core.
    **params
        `rank`, or any parameter of `rpca`, which selects that algorithm. Also the read options
        `header`, `row_names`, `missing`, `sheet`, `variable` and `frames`.

    Returns
    -------
    Parts
        The attributes `matrix`, `low_rank`, `sparse` and `noise` are DataFrames if `source` is
        one, and otherwise arrays. `anomaly_scores` has a score for each row. `summary` is a dict.
    """
    from mfbench.estimators.decomposition.pipeline import decompose_source
    from mfbench.io.matrices.arguments import normalize_source, pop_matrix_options

    check_positive_counts(threads=threads)
    read_options = pop_matrix_options(params, "decompose")
    output_directory = Path(output) if output else None
    return decompose_source(
        normalize_source(source), output_directory, read_options, params, threads
    )


def names(
    kind: Literal["algorithms", "datasets", "configs"], *, plugins: "PluginSources" = ()
) -> dict[str, str]:
    """List the names that a config or a command accepts.

    Parameters
    ----------
    kind : {"algorithms", "datasets", "configs"}
        The category of names to list.
    plugins : list
        Custom algorithms and metrics: Python files, subclasses of `Algorithm`, or functions.

    Returns
    -------
    dict
        A one-sentence description for each name.
    """
    from mfbench.experiment.listing import list_descriptions

    if plugins:
        from mfbench.algorithms.plugin_loader import PluginLoader

        PluginLoader(plugins)
    return list_descriptions(kind)


def describe(algorithm: str, *, plugins: "PluginSources" = ()) -> str:
    """Describe an algorithm and its parameters.

    Parameters
    ----------
    algorithm : str
        One of `names("algorithms")`.
    plugins : list
        Custom algorithms and metrics: Python files, subclasses of `Algorithm`, or functions.

    Returns
    -------
    str
        The text that `mfbench describe` prints.
    """
    from mfbench.algorithms.plugin_loader import PluginLoader
    from mfbench.algorithms.registry import describe_algorithm

    PluginLoader(plugins)
    return describe_algorithm(algorithm)
