"""Check that the code reproduces the committed results: python benchmarks/verify.py [NAME ...]

Reruns the first split or planted instance of each config, without the peers. Prints Markdown.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tabulate import tabulate

import mfbench
from mfbench.algorithms.registry import is_peer
from mfbench.experiment.config.loader import load_config
from mfbench.experiment.execution.runner import run_config

RESULTS_DIRECTORY = Path(__file__).parent.parent / "results"
TOLERANCE = 1e-6


def compute_metric_differences(config_name: str) -> list[float]:
    """Rerun a config and return the largest absolute change of a metric in each run."""
    committed_records = {
        (record.dataset, record.label, record.split_index): record
        for record in mfbench.read_records(RESULTS_DIRECTORY / config_name)
    }
    overrides = {}
    if "repeats" in next(iter(committed_records.values())).split:
        overrides["split.repeats"] = 1
    config_path = Path(__file__).with_name(f"{config_name}.yaml")
    config = load_config(config_path if config_path.exists() else config_name, overrides)
    methods = [
        method for method in config.methods if not is_peer(method.fit_spec.algorithm.get_name())
    ]
    options = config.options.model_copy(update={"timing": None, "curves": False})
    config = replace(config, methods=methods, options=options)
    with tempfile.TemporaryDirectory() as output_directory:
        records = run_config(config, Path(output_directory), jobs=2)
    differences = []
    for record in records:
        expected = committed_records[record.dataset, record.label, record.split_index].metrics
        difference = max(abs(record.metrics[name] - value) for name, value in expected.items())
        differences.append(difference)
        if difference > TOLERANCE:
            location = f"{config_name}: {record.label} on {record.dataset}"
            print(f"{location}: expected {expected}, got {record.metrics}", file=sys.stderr)
    return differences


def main() -> None:
    all_names = sorted(path.parent.name for path in RESULTS_DIRECTORY.glob("*/records.jsonl"))
    rows = []
    for config_name in sys.argv[1:] or all_names:
        differences = compute_metric_differences(config_name)
        rows.append([config_name, len(differences), f"{max(differences):.1e}"])
        print("checked:", *rows[-1], file=sys.stderr)
    print(tabulate(rows, ["Config", "Runs", "Largest change"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
