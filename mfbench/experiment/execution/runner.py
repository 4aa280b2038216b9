"""Execution of the planned runs that have no reusable record."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from mfbench.experiment.config.loader import Config
from mfbench.experiment.execution.job import (
    Job,
    JobOutput,
    build_error_output,
    run_job,
    run_remote_job,
)
from mfbench.experiment.execution.plan import PlannedRun, plan_runs
from mfbench.experiment.execution.workers import POLL_INTERVAL_SECONDS, WorkerPool, open_worker_pool
from mfbench.experiment.predictions import get_table_path, save_tables
from mfbench.experiment.providers.base import ProblemSet
from mfbench.experiment.records import PLANTED_SPLIT_METHOD, Record, format_metric_title
from mfbench.experiment.store import (
    get_storage_key,
    read_records,
    save_record,
    select_latest_records,
    select_outdated_records,
)
from mfbench.kernels.threads import ThreadPool, open_thread_pool
from mfbench.tasks.evaluation import ProblemSizes
from mfbench.training.checkpoints import delete_checkpoints, prepare_checkpoint_directory
from mfbench.utils.console import log_info, make_progress_bar
from mfbench.utils.files import check_writable, remove_stale_temporaries

IndexedRecord = tuple[int, Record]
"""A run's index in the plan, and its record."""
RecordBuilder = Callable[[JobOutput], Record]


def run_config(
    config: Config,
    output_directory: Path,
    force: bool = False,
    threads: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> list[Record]:
    """Return one record per run, in plan order. Stored records are reused unless `force`."""
    check_writable(output_directory / "records", "Choose another directory with --out.")
    remove_stale_temporaries(output_directory / "records")
    stored_records = read_records(output_directory)
    force_rerun = force or bool(config.options.timing)
    current_records = _index_current_records(stored_records)
    cached_records = {}
    if not force_rerun:
        cached_records = {
            record.key: record for record in stored_records if record.status in ("ok", "diverged")
        }
    run_count, runs = plan_runs(config, threads)
    records: dict[int, Record] = {}
    with (
        open_worker_pool(jobs, scheduler, threads) as worker_pool,
        make_progress_bar(config.name, total=run_count, unit=" runs", smoothing=0) as progress_bar,
        open_thread_pool(threads) as thread_pool,
    ):
        dispatcher = _Dispatcher(
            thread_pool, worker_pool, output_directory, force_rerun, cached_records
        )
        for run_index, record in dispatcher.iter_records(runs):
            if record.started == dispatcher.started_at:
                progress_bar.update()
                log_info(f"[{len(records) + 1}/{run_count}] {_format_run_summary(record)}")
            else:
                # Exclude reused records from the estimate of the remaining time.
                progress_bar.total = (progress_bar.total or 1) - 1
            if current_records.get(get_storage_key(record)) != record:
                record = record.model_copy(update={"written": datetime.now(UTC)})
                save_record(record, output_directory)
            records[run_index] = record
    reused_count = sum(record.started != dispatcher.started_at for record in records.values())
    if reused_count:
        log_info(
            f"{reused_count} of {run_count} runs were already in {output_directory}; "
            "--force runs them again."
        )
    return [records[run_index] for run_index in range(run_count)]


def _index_current_records(records: list[Record]) -> dict[tuple[Any, ...], Record]:
    """Return the records that need no rewriting when they are reused, by storage key.

    Outdated records are excluded, so that reusing one rewrites it as the newest.
    """
    records_by_key = {get_storage_key(record): record for record in select_latest_records(records)}
    for record in select_outdated_records(list(records_by_key.values())):
        del records_by_key[get_storage_key(record)]
    return records_by_key


@dataclass
class _Dispatcher:
    """Resolves each run from the cache, on a worker, or in this process."""

    thread_pool: ThreadPool
    worker_pool: WorkerPool | None
    output_directory: Path
    force_rerun: bool
    cached_records: dict[str, Record]
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    _pending_futures: dict[Future[Any], tuple[int, Job, RecordBuilder]] = field(
        default_factory=dict
    )
    _completed_futures: SimpleQueue[Future[Any]] = field(default_factory=SimpleQueue)
    _broadcast_problem_set: ProblemSet | None = None
    _broadcast_handles: dict[bool, Any] = field(default_factory=dict)
    """The handles of `_broadcast_problem_set` on the workers, by whether they include the ids."""

    def iter_records(self, runs: Iterator[PlannedRun]) -> Iterator[IndexedRecord]:
        """Yield the index and record of each run, in order of completion."""
        for run_index, run in enumerate(runs):
            yield from self._collect_records(self._completed_futures.qsize())
            cached_record = self.cached_records.get(run.key)
            if cached_record and self._has_extras(cached_record, run):
                yield run_index, cached_record.model_copy(update=dict(run.build_metadata()))
            elif self.worker_pool and not run.fit_spec.algorithm.uses_workers:
                job = self._create_job(run, self.worker_pool.has_shared_filesystem)
                future = self._submit_job(job, run, self.worker_pool)
                self._pending_futures[future] = run_index, job, self._create_record_builder(run)
                future.add_done_callback(self._completed_futures.put)
            else:
                # Wait for all pending runs first, so that they do not distort this run's timing.
                yield from self._collect_records(len(self._pending_futures))
                map_tasks = self.worker_pool.map_tasks if self.worker_pool else None
                job = self._create_job(run)
                output = run_job(job, run.instance, self.thread_pool, map_tasks)
                yield run_index, self._create_record_builder(run)(output)
        yield from self._collect_records(len(self._pending_futures))

    def _create_job(self, run: PlannedRun, has_shared_filesystem: bool = True) -> Job:
        output_directory = self.output_directory.absolute()
        journal_path = output_directory / "trials" / f"{run.trials_key}.log"
        checkpoint_directory = prepare_checkpoint_directory(
            output_directory / "checkpoints", run.fit_spec.algorithm, run.key
        )
        if self.force_rerun:
            journal_path.unlink(missing_ok=True)
            delete_checkpoints(checkpoint_directory)
        timing = run.config.options.timing
        is_resumable = has_shared_filesystem and not timing
        return Job(
            fit_spec=run.fit_spec,
            label=run.method.label,
            seed_index=run.seed_index,
            records_curve=run.records_curve,
            saves_predictions=run.saves_predictions,
            plugin_metrics=run.plugin_metrics,
            plugins=run.config.plugins,
            timing=timing,
            journal_path=journal_path if is_resumable else None,
            checkpoint_directory=checkpoint_directory if is_resumable else None,
        )

    def _submit_job(self, job: Job, run: PlannedRun, worker_pool: WorkerPool) -> Future[Any]:
        problem_set = run.instance.problem_set
        if self._broadcast_problem_set is not problem_set:
            self._broadcast_problem_set = problem_set
            self._broadcast_handles = {}
        needs_ids = run.fit_spec.algorithm.has_plugin()
        if needs_ids not in self._broadcast_handles:
            worker_data = problem_set.drop_ids(keep_attached=needs_ids)
            self._broadcast_handles[needs_ids] = worker_pool.broadcast_value(worker_data)
        handle = self._broadcast_handles[needs_ids]
        return worker_pool.submit(run_remote_job, job, handle, run.instance.spec)

    def _collect_records(self, future_count: int) -> Iterator[IndexedRecord]:
        """Wait for `future_count` pending runs, and yield their records."""
        for _ in range(future_count):
            future = self._wait_for_future()
            run_index, job, build_record = self._pending_futures.pop(future)
            try:
                output = future.result()
            except Exception as error:
                assert self.worker_pool
                self.worker_pool.check_health()
                output = build_error_output(error, job, ProblemSizes(0, 0), thread_count=0)
            yield run_index, build_record(output)

    def _wait_for_future(self) -> Future[Any]:
        assert self.worker_pool
        while True:
            with suppress(Empty):
                return self._completed_futures.get(timeout=POLL_INTERVAL_SECONDS)
            self.worker_pool.check_health()

    def _has_extras(self, record: Record, run: PlannedRun) -> bool:
        """Return whether `record` has all the extra outputs that a rerun of `run` would produce."""
        if record.status != "ok":
            return True
        if run.saves_predictions and not all(
            get_table_path(self.output_directory, table_name, record).exists()
            for table_name in run.instance.spec.task.prediction_tables
        ):
            return False
        return set(run.extra_outputs) <= set(record.extras)

    def _create_record_builder(self, run: PlannedRun) -> RecordBuilder:
        """Return a function that saves any predictions and builds the record from a job's output.

        It holds no reference to `run`, whose cached split can be large.
        """
        metadata = run.build_metadata()
        identity = run.build_identity()
        ids = run.instance.problem_set.get_ids()

        def build_record(output: JobOutput) -> Record:
            record = Record.from_parts(metadata, identity, output.result, self.started_at)
            if output.tables:
                save_tables(self.output_directory, record, output.tables, ids)
            return record

        return build_record


def _format_run_summary(record: Record) -> str:
    """Return the progress line for a completed run."""
    instance_noun = "draw" if record.split["method"] == PLANTED_SPLIT_METHOD else "split"
    run_title = f"{record.label} on {record.dataset}, {instance_noun} {record.split_index + 1}"
    if record.seed_index:
        run_title += f", seed {record.seed_index + 1}"
    if record.status != "ok":
        return f"{run_title}: {record.status}: {record.message}"
    if record.report_layout == "problems":
        metric_names = sorted(record.metrics.keys() - {"train_rmse"})
    else:
        metric_names = [record.objective]
    metrics_text = ", ".join(
        f"{format_metric_title(name)} {record.metrics[name]:.4g}" for name in metric_names
    )
    summary = f"{run_title}: {metrics_text or 'done'} in {record.fit_seconds:.2f} s"
    return "; ".join([summary, *(warning.removesuffix(".") for warning in record.warnings)])
