"""Hyperparameter search and early stopping on a validation problem, which has no test data."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from mfbench.algorithms.base import Algorithm
from mfbench.tasks.base import Task
from mfbench.training.fit_spec import FitSpec, SearchRange, TuningOptions
from mfbench.training.journal import TrialJournal
from mfbench.training.trace import Trace
from mfbench.training.trainer import Trainer
from mfbench.utils.console import make_progress_bar
from mfbench.utils.errors import DivergenceError
from mfbench.utils.files import write_text


class Trial(BaseModel):
    """One hyperparameter setting and its validation result."""

    params: dict[str, Any]
    value: float
    """The value of the task's objective."""
    stop_after: int | None
    curve: Trace | None
    space: dict[str, Any] = {}
    """The range or choices of each tuned parameter. Set only on the best trial of a search."""


@dataclass(frozen=True)
class HyperparameterSearch:
    """Selects the parameters and stopping epoch of `fit_spec` on `validation_problem`."""

    fit_spec: FitSpec
    validation_problem: Task
    trainer: Trainer
    journal_path: Path | None

    def find_best_trial(self, records_curve: bool) -> Trial:
        """Return the best trial, with its learning curve if `records_curve` is set.

        The result is cached with the checkpoints, so an interrupted final fit skips the search.
        """
        cache_path = None
        if self.trainer.checkpoint_directory:
            cache_path = self.trainer.checkpoint_directory / f"chosen-{records_curve:d}.json"
            with suppress(OSError, ValidationError):
                return Trial.model_validate_json(cache_path.read_bytes())
        algorithm = self.fit_spec.algorithm
        if self.fit_spec.tune:
            best_trial = self._run_search(self.fit_spec.tune)
            if records_curve and best_trial.curve is None:
                best_algorithm = type(algorithm)(**best_trial.params)
                best_trial.curve = self._run_trial(best_algorithm, records_curve).curve
        else:
            best_trial = self._run_trial(algorithm, records_curve)
        if cache_path:
            with suppress(OSError):
                write_text(cache_path, best_trial.model_dump_json())
        return best_trial

    def _run_trial(self, algorithm: Algorithm, records_curve: bool = False) -> Trial:
        problem = self.validation_problem
        stop_after = self.fit_spec.stop_after
        patience = self.fit_spec.early_stopping.patience if self.fit_spec.early_stopping else None
        evaluate_epochs = records_curve or bool(patience)
        result = self.trainer.train(algorithm, problem, stop_after, evaluate_epochs, patience)
        objective_by_epoch = result.trace.metrics.get(problem.objective)
        if patience and objective_by_epoch:
            stop_after = result.trace.find_best_epoch(problem.objective, problem.greater_is_better)
            value = objective_by_epoch[stop_after - 1]
        else:
            metrics = problem.compute_epoch_metrics(result.model, self.trainer.thread_pool)
            value = metrics[problem.objective]
        curve = result.trace if objective_by_epoch else None
        return Trial(params=algorithm.model_dump(), value=value, stop_after=stop_after, curve=curve)

    def _run_search(self, tune: TuningOptions) -> Trial:
        """Run a TPE search. It is seeded, so a resumed search replays the journal's trials."""
        import optuna  # an optional dependency

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = int(self.trainer.rng_factory().integers(2**31))
        loss_sign = -1 if self.validation_problem.greater_is_better else 1
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True)
        study = optuna.create_study(sampler=sampler)
        journal = TrialJournal(self.journal_path)
        base_algorithm, search_space = self._build_search_space(tune)
        if not (tune.ranges or tune.choices):  # so that tuning can only improve on the defaults
            study.enqueue_trial({name: getattr(base_algorithm, name) for name in search_space})
        label = f"tuning {self.trainer.label}"
        for _ in make_progress_bar(label, iterable=range(tune.trials), unit=" trials"):
            optuna_trial = study.ask()
            params = base_algorithm.model_dump()
            for name, domain in search_space.items():
                params[name] = _suggest_value(optuna_trial, name, domain, base_algorithm)
            trial_fields = journal.find_entry(params)
            if trial_fields is None:
                trial_fields = {"params": params}
                with suppress(DivergenceError, ValidationError):
                    trial = self._run_trial(type(base_algorithm)(**params))
                    trial_fields |= trial.model_dump(exclude={"params", "space"})
                journal.append_entry(trial_fields)
            optuna_trial.set_user_attr("trial", trial_fields)
            loss = loss_sign * trial_fields["value"] if "value" in trial_fields else math.inf
            study.tell(optuna_trial, loss)
        if math.isinf(study.best_value):
            raise DivergenceError("every tuning trial diverged")
        return Trial(**study.best_trial.user_attrs["trial"], space=to_jsonable_python(search_space))

    def _build_search_space(
        self, tune: TuningOptions
    ) -> tuple[Algorithm, dict[str, SearchRange | list[Any]]]:
        """Return the algorithm that trials are derived from, and each tuned parameter's domain."""
        algorithm = self.fit_spec.algorithm
        if tune.ranges or tune.choices:
            return algorithm, {**tune.ranges, **tune.choices}
        task_traits = algorithm.get_training_task(self.validation_problem.get_traits())
        search_center = algorithm.resolve_search_center()
        base_algorithm, _ = search_center.prepare_fit(task_traits, self.validation_problem.train)
        search_space: dict[str, SearchRange | list[Any]] = {}
        for name, relative_range in algorithm.get_search_space().items():
            if default := getattr(base_algorithm, name):
                factor = relative_range.factor
                search_space[name] = SearchRange(
                    low=default / factor, high=default * factor, log=True
                )
        return base_algorithm, search_space


def _suggest_value(
    optuna_trial: Any, name: str, domain: SearchRange | list[Any], algorithm: Algorithm
) -> Any:
    """Sample a value of the parameter `name` from `domain`."""
    if isinstance(domain, list):
        return domain[optuna_trial.suggest_categorical(name, range(len(domain)))]
    annotation = type(algorithm).model_fields[name].annotation
    if int in (annotation, *get_args(annotation)):
        return optuna_trial.suggest_int(name, domain.low, domain.high, log=domain.log)
    return optuna_trial.suggest_float(name, domain.low, domain.high, log=domain.log)
