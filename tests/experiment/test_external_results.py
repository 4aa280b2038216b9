"""`evaluate`: the scoring of another tool's output, and its records."""

import pandas as pd
import pytest

import mfbench
from tests.helpers import make_rating_frame

FRAME = make_rating_frame(users=100, ratings=1500)


def run_and_export(task, algorithm, split):
    """Run `algorithm`, export its split, and return its records, output and split files."""
    split = {"repeats": 1} | split
    config = {"datasets": [{"data": FRAME}], "task": task, "split": split, "seed": 3, "seeds": 2}
    records = mfbench.run(config | {"algorithms": [algorithm], "predictions": True}, out="runs")
    files = {path.stem: path for path in mfbench.split(FRAME, "parts", split, task=task, seed=3)}
    return records, pd.read_parquet("runs/predictions").query("seed_index == 0"), files


@pytest.mark.parametrize(
    ("task", "algorithm", "method"),
    [
        ("rating", "bias", "random"),
        ("ranking", "ease", "per-user"),
        ("ranking", "ease", "held-out-users"),
    ],
)
def test_output_of_a_run_gets_its_scores_and_joins_its_table(run_cli, task, algorithm, method):
    (original, _), output, files = run_and_export(task, algorithm, {"method": method})
    output.sample(frac=1, random_state=0).to_csv("output.csv", index=False)
    file_options = [text for name, path in files.items() for text in (f"--{name}", path)]
    options = [*file_options, "--task", task, "--label", "Other tool", "--out", "runs"]
    assert run_cli("evaluate", "output.csv", "output.csv", *options).exit_code == 0
    assert "more than 1 files" in run_cli("evaluate", "output.csv", *options).output

    records = mfbench.read_records("runs")
    external = records[-1]
    original.metrics.pop("train_rmse", None)
    assert external.metrics == pytest.approx(original.metrics)
    assert external.by_user_group.counts == original.by_user_group.counts
    assert (external.dataset_key, external.seed_index) == (original.dataset_key, 1)
    for report_format in "markdown", "csv", "latex", "html", "json":
        assert "Other tool" in mfbench.render(records, report_format, baseline=algorithm)


@pytest.mark.parametrize("columns", [["score"], ["rank"], []])
def test_lists_are_ordered_by_score_rank_or_row(columns):
    (original, _), output, files = run_and_export("ranking", "ease", {"method": "per-user"})
    output = output.query("rank <= 10")[["user", "item", *columns]]
    if columns:
        output = output[::-1]
    tables = {name: pd.read_csv(path) for name, path in files.items()}
    (record,) = mfbench.evaluate(output, **tables, task="ranking")
    assert record.metrics["ndcg@10"] == pytest.approx(original.metrics["ndcg@10"])
    assert "ndcg@20" not in record.metrics


def test_mismatched_lists_are_refused(tmp_path):
    _, output, files = run_and_export("ranking", "ease", {"method": "per-user"})
    output = output[["user", "item", "score"]]
    train, test = (pd.read_csv(files[name])[["user", "item"]].assign(score=0.5) for name in files)
    invalid_outputs = {
        "lists 3 pairs that are training data": pd.concat([output, train[:3]]),
        "no list for 1 test users": output[output.user != output.user.iloc[0]],
        "repeats 1 pairs": pd.concat([output, output[:1]]),
        "item ids that are not in the split": output.assign(item=output.item.str[1:]),
        "too few for ndcg@10": output.groupby("user").head(5),
        "exactly the test pairs": test,
    }
    for message, invalid_output in invalid_outputs.items():
        with pytest.raises(mfbench.InputError, match=message):
            mfbench.evaluate(invalid_output, **files, task="ranking", out="other")
    assert not (tmp_path / "other").exists()


def test_mismatched_predictions_are_refused():
    _, output, files = run_and_export("rating", "bias", {})
    output = output[["user", "item", "prediction"]]
    train = pd.read_csv(files["train"])[["user", "item"]].assign(prediction=3.0)
    invalid_outputs = {
        "lacks 1 test pairs": output[1:],
        "lacks 2 test pairs": output.assign(prediction=output.prediction.shift(2)),
        "has 4 pairs that are not tested": pd.concat([output, train[:4]]),
        "no column of predictions": output[["user", "item"]],
    }
    for message, invalid_output in invalid_outputs.items():
        with pytest.raises(mfbench.InputError, match=message):
            mfbench.evaluate(invalid_output, **files)


def test_lists_join_a_run_on_an_event_log_whose_split_drops_repeats():
    events = pd.concat([FRAME, FRAME[:200].assign(time=FRAME.time.max())]).drop(columns="rating")
    settings = {"algorithms": ["popularity"], "split": "temporal", "predictions": True}
    (original,) = mfbench.run(events, settings=settings)
    train, test = mfbench.split(events, "parts", "temporal")
    (external,) = mfbench.evaluate(pd.read_parquet("runs/data/predictions"), train, test)
    assert (external.dataset_key, external.metrics) == (original.dataset_key, original.metrics)
