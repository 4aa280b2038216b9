"""Reading and encoding tables of user or item features."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from mfbench.io.tables.features import read_features

FILMS = pd.DataFrame(
    {
        "item_id": [str(10 + 7 * i % 24) for i in range(24)],
        "title": [f"Film {10 + 7 * i % 24}" for i in range(24)],
        "genre": ["War", "Drama", "Crime"] * 8,
    }
)
ITEM_IDS = sorted(FILMS.item_id)


def read_films(write_file, frame, **csv_options):
    return read_features(write_file(frame.to_csv(index=False, **csv_options)), ITEM_IDS, "item")


def test_read_features_encodes_dates_as_numbers_and_logs_ignored_column(write_file, capsys):
    lines = [f'u{i},{i + 1} Jan 2020,{i},"note\n{"x" * i}"\n' for i in range(30)]
    table = read_features(write_file("id,joined,day,notes\n" + "".join(lines)), ["u0"], "user")
    date_features, number_features = np.split(table.features, 2, axis=1)
    assert date_features.size > 0
    assert np.array_equal(date_features, number_features)
    assert "'notes'" in capsys.readouterr().err


def test_read_features_is_invariant_to_dialect_case_and_scale(write_file):
    canonical_text = "id,age,likes\n"
    exported_text = "Survey\n\nid;age;likes\n"
    for i in range(40):
        age = i % 30 + 0.5
        genres = ["Rock|Pop", "pop", ""][i % 3]
        canonical_text += f"u{i},{age},{genres}\n"
        scaled_age = str(1001 * age).replace(".", ",")
        exported_text += f"u{i};{scaled_age};{genres.upper() or 'NA'}\r\n\r\n"
    expected = read_features(write_file(canonical_text), ["u0"], "user")
    actual = read_features(write_file(exported_text), ["u0"], "user")
    assert {"age", "likes=pop", "likes=rock", "likes is missing"} < set(expected.feature_names)
    assert actual.feature_names == expected.feature_names
    assert actual.ids == expected.ids
    assert expected.features == pytest.approx(actual.features)


@pytest.mark.parametrize("id_name", ["item_id", "ref"])
@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("separator", [",", "|"])
def test_read_features_joins_on_column_that_matches_ids(write_file, id_name, has_header, separator):
    frame = FILMS.rename(columns={"item_id": id_name})
    frame.insert(0, "rank", range(1, 25))
    table = read_films(write_file, frame, header=has_header, sep=separator)
    assert table.ids == FILMS.item_id.tolist()
    assert table.titles == FILMS.title.tolist()


def test_read_features_prefers_named_id_to_row_numbers_that_match_more_ids(write_file):
    path = write_file(FILMS.to_csv(index_label="rank"))
    assert read_features(path, list(map(str, range(13))), "item").ids == FILMS.item_id.tolist()


def test_read_features_takes_ids_from_unnamed_index_and_categories_from_lists():
    frame = pd.DataFrame({"tags": [["a", "b"], ["b", "c"]] * 12}, FILMS.item_id.tolist())
    table = read_features(frame, ITEM_IDS, "item")
    assert table.ids == FILMS.item_id.tolist()
    assert table.feature_names == ["tags=a", "tags=c"]


@pytest.mark.parametrize("template", ["{}, era{}", "{};era{}", "['{}', 'era{}']"])
def test_read_features_splits_lists(write_file, template):
    tags = [template.format(genre, i % 4) for i, genre in enumerate(FILMS.genre)]
    table = read_films(write_file, FILMS[["item_id"]].assign(tags=tags))
    expected_tags = {"war", "drama", "crime", "era0", "era1", "era2", "era3"}
    assert {name.removeprefix("tags=") for name in table.feature_names} == expected_tags


def test_read_features_skips_and_names_unusable_column(write_file, capsys):
    isbns = [f"43965543{i:02}" for i in range(23)] + ["439655437X"]
    table = read_films(write_file, FILMS.assign(isbn=isbns))
    assert table.feature_names == ["genre=crime", "genre=drama", "genre=war"]
    assert "skipped the column 'isbn'" in capsys.readouterr().err


def test_read_features_uses_both_columns_with_one_name(write_file):
    frame = FILMS.assign(other=["old", "new"] * 12).rename(columns={"other": "genre"})
    assert len(read_films(write_file, frame).feature_names) == 5


@pytest.mark.parametrize(
    ("archive_name", "filename", "row_count"),
    [("ml-100k", "u.item", 1682), ("ml-100k", "u.user", 943), ("ml-1m", "users.dat", 6040)],
)
def test_read_features_reads_movielens_files_without_header(
    real_data_path, write_file, archive_name, filename, row_count
):
    with zipfile.ZipFile(real_data_path(f"{archive_name}.zip")) as archive:
        path = write_file(archive.read(f"{archive_name}/{filename}"), filename)
    ids = list(map(str, range(1, row_count + 1)))
    table = read_features(path, ids, "item")
    assert table.ids == ids
    assert len(table.feature_names) > 20
    assert table.titles[:1] == (["Toy Story (1995)"] if filename == "u.item" else [])
