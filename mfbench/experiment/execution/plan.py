"""The runs that a config specifies, and the cache keys that identify their results."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product

from mfbench.algorithms.plugins import PluginMetric
from mfbench.experiment.config.datasets import DatasetSpec
from mfbench.experiment.config.loader import Config
from mfbench.experiment.config.methods import MethodSpec, TunedKey
from mfbench.experiment.providers.base import ProblemInstance, ProblemSet, SplitSpec
from mfbench.experiment.records import RunIdentity, RunMetadata
from mfbench.training.fit_spec import FitSpec
from mfbench.utils.console import log_info
from mfbench.utils.errors import InputError
from mfbench.utils.hashing import compute_digest


@dataclass(frozen=True)
class PlannedRun:
    """One method on one problem instance with one seed."""

    config: Config
    dataset_index: int
    data_digest: str
    data_duplicate_index: int
    """Number of earlier datasets in the config with identical data, task, scale and split."""
    instance: ProblemInstance
    method: MethodSpec
    seed_index: int

    @cached_property
    def fit_spec(self) -> FitSpec:
        return self.resolve_fit_spec()

    def resolve_fit_spec(self) -> FitSpec:
        """Return the method's fit spec. Raise InputError if `chosen` does not cover this split."""
        if self.method.tuned_specs is None:
            return self.method.fit_spec
        split_key = compute_digest(self.data_digest, self.instance.split_digest)
        for seed_index in self.seed_index, None:
            if fit_spec := self.method.tuned_specs.get(TunedKey(split_key, seed_index)):
                return fit_spec
        if any(tuned_key.split == split_key for tuned_key in self.method.tuned_specs):
            raise InputError(
                f"'{self.method.label}' has no `chosen` values for seed_index={self.seed_index}. "
                f"Lower `seeds`, or use --save-tuned with `seeds: {self.config.options.seeds}`."
            )
        dataset_name = self.config.datasets[self.dataset_index].name
        raise InputError(
            f"'{self.method.label}' has no `chosen` values for split "
            f"{self.instance.spec.index + 1} of {dataset_name}, and values from another split "
            "would leak its test ratings. Use --save-tuned with this data, split and seed."
        )

    @property
    def records_curve(self) -> bool:
        curves = self.config.options.curves
        is_first_run = self.instance.spec.index == 0 and self.seed_index == 0
        return curves == "all" or (bool(curves) and is_first_run)

    @property
    def saves_predictions(self) -> bool:
        return self.config.options.predictions and bool(self.instance.spec.task.prediction_tables)

    @cached_property
    def plugin_metrics(self) -> list[PluginMetric]:
        """The plugin metrics whose arguments the task provides."""
        available_arguments = self.instance.spec.task.metric_arguments
        return [
            metric
            for plugin in self.config.plugins
            for metric in plugin.list_metrics()
            if metric.accepts_arguments(available_arguments)
        ]

    @property
    def extra_outputs(self) -> list[str]:
        """Identifiers of the requested outputs that `key` does not cover."""
        outputs = []
        if self.records_curve:
            outputs.append(f"curve {compute_digest(self._validation_settings)}")
        if self.saves_predictions:
            outputs.append("predictions")
        outputs += [f"metric {metric.name} {metric.digest}" for metric in self.plugin_metrics]
        return outputs

    @cached_property
    def _problem_key(self) -> list[object]:
        spec = self.instance.spec
        task_key = spec.task.get_name(), spec.task.revision
        scale = self.instance.problem_set.scale
        data_key = self.data_digest, scale, self.instance.split_digest, spec.index
        return [task_key, data_key, spec.seed, self.seed_index]

    @property
    def _validation_settings(self) -> list[object]:
        return self.instance.spec.validation_splitter.get_validation_settings()

    @cached_property
    def variant_key(self) -> str:
        """A digest of everything that determines the result, except the data, split and seed."""
        spec = self.instance.spec
        components: list[object] = [
            self.method.get_cache_key(),
            self.method.duplicate_index,
            spec.task.revision,
            _uses_validation(self.method) and self._validation_settings,
        ]
        if spec.task.uses_scoring_options:
            components.append(spec.scoring_options)
        return compute_digest(*components)

    @cached_property
    def key(self) -> str:
        """A digest of everything that determines the result."""
        components = [self.variant_key, self._problem_key, self.data_duplicate_index]
        # Only plugins can read the raw ids.
        if self.fit_spec.algorithm.has_plugin() and (
            ids_digest := self.instance.problem_set.get_ids_digest()
        ):
            components.append(ids_digest)
        return compute_digest(*components)

    @property
    def trials_key(self) -> str:
        """The key of the tuning journal. It excludes `tune`, so a longer search reuses trials."""
        return compute_digest(
            self._problem_key,
            replace(self.fit_spec, tune=None).get_cache_key(),
            self._validation_settings,
            self.instance.spec.scoring_options,
        )

    def build_metadata(self) -> RunMetadata:
        config = self.config
        method = self.method
        dataset = config.datasets[self.dataset_index]
        problem_set = self.instance.problem_set
        description = problem_set.describe(dataset.splitter, config.options.seed)
        protocol = description.protocol
        validation_splitter = self.instance.spec.validation_splitter
        return RunMetadata(
            config=config.name,
            dataset=dataset.name,
            dataset_flag=description.flag,
            edition=description.edition,
            filters=dict(description.filters),
            column=self.dataset_index,
            protocol=protocol.format_title(),
            protocol_name=protocol.name,
            protocol_without_repeats=protocol.format_title(include_repeats=False),
            repeats=protocol.repeats,
            test_sets=list(protocol.test_sets),
            split=description.split,
            validation_set=validation_splitter.format_validation_set()
            if _uses_validation(method)
            else "",
            n_splits=method.limit_split_count(problem_set.count_instances(dataset.splitter)),
            label=method.label,
            row=config.label_indices[method.label],
            versus=method.versus,
            baseline=config.options.baseline,
            problem=dataset.grid_point,
            method=method.grid_point,
            study=config.options.study and config.options.study.model_dump(exclude_none=True),
            command=config.command,
        )

    def build_identity(self) -> RunIdentity:
        algorithm = self.fit_spec.algorithm
        spec = self.instance.spec
        return RunIdentity(
            key=self.key,
            variant=self.variant_key,
            task=spec.task.get_name(),
            objective=spec.task.get_objective(spec.scoring_options),
            greater_is_better=spec.task.greater_is_better,
            report_layout=spec.task.report_layout,
            algorithm=algorithm.get_name(),
            revisions=self.fit_spec.get_revisions(),
            is_stand_in=bool(algorithm.reconstruction_label),
            seed=spec.seed,
            seed_index=self.seed_index,
            scale=self.instance.problem_set.scale,
            extras=self.extra_outputs,
            plugin_metrics={metric.name: metric.digest for metric in self.plugin_metrics},
            data_digest=self.data_digest,
            split_index=spec.index,
            split_digest=self.instance.split_digest,
        )


def plan_runs(config: Config, threads: int | None) -> tuple[int, Iterator[PlannedRun]]:
    """Return the number of runs in `config`, and a lazy iterator over them.

    Every dataset is loaded and split once here, so that invalid input fails before the first run.
    """
    loaded_indices = set()

    @lru_cache(1)
    def load_problems(dataset_index: int) -> ProblemSet:
        dataset = config.datasets[dataset_index]
        is_first_load = dataset_index not in loaded_indices
        loaded_indices.add(dataset_index)
        return dataset.source.load_problems(dataset.task, threads, log=is_first_load)

    run_count = 0
    for dataset_index, dataset in enumerate(config.datasets):
        problem_set = load_problems(dataset_index)
        try:
            problem_set.validate_first_instance(
                dataset.task, dataset.splitter, config.options.seed, config.scoring_options
            )
        except InputError as error:
            raise InputError(f"{dataset.name}: {error}") from None
        instance_count = problem_set.count_instances(dataset.splitter)
        for method in _select_methods(config, dataset):
            run_count += config.options.seeds * method.limit_split_count(instance_count)
    if any(method.tuned_specs for method in config.methods):
        for run in _iter_runs(config, load_problems):
            run.resolve_fit_spec()
    return run_count, _iter_runs(config, load_problems)


def _select_methods(config: Config, dataset: DatasetSpec) -> list[MethodSpec]:
    return [method for method in config.methods if method.includes_dataset(dataset.name)]


def _uses_validation(method: MethodSpec) -> bool:
    return method.fit_spec.needs_validation or method.fit_spec.algorithm.uses_validation_split()


def _uses_timestamps(method: MethodSpec) -> bool:
    fit_specs = [method.fit_spec, *(method.tuned_specs or {}).values()]
    return any("time" in fit_spec.algorithm.flags() for fit_spec in fit_specs)


def _iter_runs(config: Config, load_problems: Callable[[int], ProblemSet]) -> Iterator[PlannedRun]:
    """Yield the runs ordered by dataset, split, method and seed."""
    options = config.options
    duplicate_counts = Counter[str]()
    for dataset_index, dataset in enumerate(config.datasets):
        problem_set = load_problems(dataset_index)
        data_digest = problem_set.compute_digest()
        methods = _select_methods(config, dataset)
        splitter = dataset.splitter
        if any(method.fit_spec.algorithm.has_plugin() for method in methods):
            problem_set = problem_set.attach_ids()
        validation_splitter = problem_set.get_validation_splitter(splitter)
        is_validated = (
            options.curves
            or splitter.score_on == "validation"
            or any(map(_uses_validation, methods))
        )
        if is_validated and (notice := splitter.get_validation_notice(validation_splitter)):
            log_info(f"{dataset.name}: {notice}")
        needs_timestamps = validation_splitter.has_temporal_validation or any(
            map(_uses_timestamps, methods)
        )
        dataset_digest = compute_digest(
            data_digest, dataset.task.get_name(), problem_set.scale, splitter.to_config_dict()
        )
        duplicate_index = duplicate_counts[dataset_digest]
        duplicate_counts[dataset_digest] += 1
        instance_count = problem_set.count_instances(splitter)
        for split_index in range(instance_count):
            spec = SplitSpec(
                dataset.task,
                splitter,
                options.seed,
                split_index,
                needs_timestamps,
                validation_splitter,
                config.scoring_options,
            )
            instance = problem_set.create_instance(spec)
            for method, seed_index in product(methods, range(options.seeds)):
                if split_index < method.limit_split_count(instance_count):
                    yield PlannedRun(
                        config,
                        dataset_index,
                        data_digest,
                        duplicate_index,
                        instance,
                        method,
                        seed_index,
                    )
