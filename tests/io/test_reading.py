"""Reading of ratings from text files: dialects, values, errors, test files and caching."""

import numpy as np
import pytest
from helpers import to_triples
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mfbench import InputError, load
from mfbench.io.tables import reader, text
from mfbench.io.tables.options import ReadOptions

EXPECTED_TRIPLES = [("1", "7", 4.0), ("2", "7", 3.0)]
MOVIE_BLOCKS = "3:\n11,4,2003-05-01\n5:\n9:\n11,2,2003-06-01"
ALLOW_FUNCTION_FIXTURES = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize(
    "content",
    [
        "1,7,4.0\n2,7,3.0",
        "userId,movieId,rating\n1,7,4.0\n2,7,3.0\n",
        "RATING;Movie ID;User_ID\n4,0;7;1\n3,0;7;2\n",
        "movie,person,stars\n7,1,4\n7,2,3\n",
        "Rating (1-5),Item [id],User\n4,7,1\n3,7,2\n",
        "user,item,Rating (mean),Stars\n1,7,3.5,4\n2,7,3.5,3\n",
        "a,b,c\n1,7,4\n2,7,3\n",
        ',user,item,rating,review\n0,1,7,4,fine\n1,2,7,3,"dull, long"\n',
        "Ratings of 2024\n\nuser,item,rating\n1,7,4\n2,7,3\n",
        "User ratings by movie\n1,7,4\n2,7,3\n",
        "rating,who,what\n4,1,7\n3,2,7\n",
        "V1,V2,V3\n1,7,4\n2,7,3\n",
        "Ratings of 2024\n1,7,4\n2,7,3\n",
        "\ufeff1,7,4\r\n2,7,3\r\n",
        "1,7,4\r2,7,3\r",
        "1  7\t4\n 2 7 3 \n",
        "1::7::4\n2::7::3\n",
        "1|7|4\n2|7|3\n",
        "\n1, 7, 4\n\n,,\n   \n2, 7, 3\n\n",
        "1,7,4,,\n2,7,3,,\n",
        '"1","7","4"\n"2","7","3"\n',
        "2,7,3\n1,7,4\n",
    ],
)
def test_load_reads_same_ratings_from_each_dialect(write_file, content):
    assert to_triples(load(write_file(content))) == EXPECTED_TRIPLES


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"u,1","b7","4"\n"u2","b7","3"', [("u2", "b7", 3), ("u,1", "b7", 4)]),
        ("1,7,-3.5\n2,7,0\n2,8,6", [("1", "7", -3.5), ("2", "7", 0), ("2", "8", 6)]),
        ("1::7::0.5\n1::8::4.5", [("1", "7", 0.5), ("1", "8", 4.5)]),
        ("007,NA,1\n7,NA,2", [("7", "NA", 2), ("007", "NA", 1)]),
        (b"1,caf\xe9,1\n1,caf\xe8,2", [("1", "caf\\xe8", 2), ("1", "caf\\xe9", 1)]),
        (MOVIE_BLOCKS, [("11", "3", 4), ("11", "9", 2)]),
        ("3:;;\r\n11;4;2003-05-01\r\n", [("11", "3", 4)]),
    ],
)
def test_load_preserves_ids_and_values(write_file, content, expected):
    assert to_triples(load(write_file(content))) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1::7::4\n2,7,3", "line 2: expected user, item, rating separated by '::'"),
        ("1,7,4\n\n\n1,8,good", "line 4: the rating 'good' is not a number"),
        ("1,8,good\n1,7,4\n2,7,4", "line 1: the rating 'good'"),
        ("u1,b8,good\nu1,b7,4\nu2,b7,4", "line 1: the rating 'good'"),
        ("u1::b7::4\nu2,b7,3\nu3,b7,3", "line 1: .* neither a title"),
        ("title\nuser,item,rating\n1,7,4\n1,8", "line 4: expected"),
        ("1,7,4\n1,8,inf", "line 2: the rating 'inf'"),
        ("1,7,4\n2,,3", "line 2: the item is missing"),
        ('1,7,4\n2,"8,3\n3,9,1\n4,9",2', "line 2: a quotation mark is not closed"),
        ("1;7;1,234\n2;7;5", "line 1: the comma in '1,234'"),
        ("1,7,4,2004-02-29\n1,8,4,2003-02-29", "line 2: '2003-02-29' is not a valid time"),
        ("1,7,4,01/02/2024\n1,8,4,03/04/2024", "line 1: day and month .* `time_format"),
        (MOVIE_BLOCKS + "\n3,1999,Some Film", "line 6: 'Some Film' is not a valid time"),
        ("user,item,Rating (food),Rating (view)\n1,7,4,2", "line 1: the rating may be"),
        ("stars,shop_id,city_id,mall_id,user\n4,7,9,3,1", "user=user,item=mall_id,rating=stars "),
        ("1078012800,1,7,4\n1078012900,2,7,3", "--columns time,user,item,rating "),
        ("1,2004-02-29,7,4\n2,2004-03-01,7,3", "--columns user,time,item,rating "),
        ("".join(f"1,{n},23,4\n" for n in range(5)), "--columns user,item,skip,rating "),
        ("".join(f"{n},1,{n},4\n" for n in (8, 3, 5, 9)), "--columns skip,user,item,rating "),
        ("1,2,3,4,5,6\n", "line 1: no name says which column"),
        ("%%MatrixMarket matrix\n2 2 1\n1 1 4\n", "not valid MatrixMarket"),
        ("1,7,4\n".encode("utf-16"), "not UTF-8"),
        ("user,item,rating\n", "holds no ratings"),
        ("", "holds no ratings"),
        ("3:\n12\n", "pairs but no ratings"),
        pytest.param("1,7,4\n" + "9" * 3_000_000, "line 2: over 1,048,576 bytes", id="long"),
    ],
)
def test_load_reports_location_of_invalid_input(write_file, content, message):
    with pytest.raises(InputError, match=f"ratings.txt.*{message}"):
        load(write_file(content))


def test_load_rejects_rating_outside_scale(write_file):
    path = write_file("1,4,880\n2,5,912")
    with pytest.raises(InputError, match=r"line 1: .* outside 1 to 5. Check the order of the col"):
        load(path, scale=[1, 5])
    dataset = load(path, scale=[1, 5], columns=["user", "rating", "item"])
    assert to_triples(dataset) == [("1", "880", 4), ("2", "912", 5)]


def test_load_skips_and_counts_rows_without_rating(write_file):
    dataset = load(write_file("1,7,4\n1,8,\n2,7,NaN"))
    assert to_triples(dataset) == EXPECTED_TRIPLES[:1]
    assert dataset.notes == ["skipped rows without a rating: 2"]


@pytest.mark.parametrize("content", ["1,7,5,200\n1,7,2,100", "1,7,2,9\n1,7,5,9", "1,7,2\n1,7,5"])
def test_load_keeps_latest_duplicate_pair(write_file, content):
    dataset = load(write_file(content))
    assert to_triples(dataset) == [("1", "7", 5)]
    assert dataset.notes == ["repeated pairs, of which the latest is kept: 1"]


@pytest.mark.parametrize(
    "time_field",
    [
        "1078012800",
        "1078012800000",
        "1078012800.0",
        "2004-02-29",
        "2004-02-29T01:00:00+01:00",
        "2004/02/29",
        "29.02.2004",
        "02/29/2004",
        "29 Feb 2004",
    ],
)
def test_load_parses_times_as_utc_seconds(write_file, time_field):
    assert load(write_file(f"1,7,4,{time_field}")).ratings.times.tolist() == [1078012800]


def test_time_format_resolves_ambiguous_dates(write_file):
    dataset = load(write_file("1,7,4,01/02/1970"), time_format="%d/%m/%Y")
    assert dataset.ratings.times.tolist() == [31 * 86_400]


def test_load_drops_times_with_note_if_any_is_missing(write_file):
    dataset = load(write_file("1,7,4,100\n2,7,3,"))
    assert dataset.ratings.times is None
    assert "rows without one: 1" in dataset.notes[0]


def test_load_reads_same_ratings_from_each_sample_format(samples_directory):
    names = ["u.data", "ratings.dat", "ratings.csv", "combined_data_1.txt", "netflix"]
    assert len({load(samples_directory / name).ratings.compute_digest() for name in names}) == 1


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("chunk_bytes", [1, 7, 50])
def test_chunk_size_does_not_affect_ratings_or_line_numbers(
    samples_directory, write_file, monkeypatch, newline, chunk_bytes
):
    sample_path = samples_directory / "combined_data_1.txt"
    expected_digest = load(sample_path).ratings.compute_digest()
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(text, "SAMPLE_ROWS", 3)
    content = sample_path.read_text().replace("\n", newline)
    assert load(write_file(content)).ratings.compute_digest() == expected_digest
    with pytest.raises(InputError, match=f"line {len(content.splitlines()) + 1}: the rating 'x'"):
        load(write_file(content + "5,x,2001-01-01\n"))


def test_load_reports_shard_that_contains_error(write_file):
    write_file("1:\n5,3,2001-01-01\n", "nf/mv_0000001.txt")
    path = write_file("2:\n5,3,2001-01-01\n6,x,2001-01-01\n", "nf/mv_0000002.txt")
    with pytest.raises(InputError, match=r"mv_0000002.txt, line 3"):
        load(path.parent)


def test_load_rejects_netflix_shard_without_movie_line(write_file):
    write_file("1:\n5,3,2001-01-01\n", "nf/mv_0000001.txt")
    with pytest.raises(InputError, match=r"mv_0000002.txt, line 1"):
        load(write_file("6,3,2001-01-01\n", "nf/mv_0000002.txt").parent)


def test_load_rejects_directory_with_several_rating_files(samples_directory):
    with pytest.raises(InputError, match="both hold ratings"):
        load(samples_directory)


def test_load_merges_ids_of_train_and_test_files(write_file):
    dataset = load(write_file("1,7,5\nu2,7,1"), test=write_file("1,8,4", "test.txt"))
    assert dataset.user_ids == ["1", "u2"]
    assert [to_triples(dataset)[i] for i in dataset.test_sets["given"]] == [("1", "8", 4)]


def test_load_reads_test_file_as_adjacency_list_if_train_file_is_one(write_file):
    train_path = write_file("a 1\nb 1 2\nc 1 2 3\nd 1 2 3 4\n")
    # On their own, these equal-length lines would be read as user, item, rating.
    dataset = load(train_path, test=write_file("a 3 4\nb 3 4\n", "test.txt"))
    test_pairs = [to_triples(dataset)[i][:2] for i in dataset.test_sets["given"]]
    assert test_pairs == [("a", "3"), ("a", "4"), ("b", "3"), ("b", "4")]


@pytest.mark.parametrize(
    ("train_content", "test_content", "message"),
    [
        ("1,7.0,4", "1,7,3", "'7.0' and .* '7'"),
        ("1 7.000e+01 4", "1,70,3", "'7.000e.01' and .* '70'"),
        ("1,7,4\n1,8,2\n2,7,1", "1,7,3\n2,7,1\n2,8,1", "share 2 of the test file's 3"),
    ],
)
def test_load_rejects_inconsistent_train_and_test_files(
    write_file, train_content, test_content, message
):
    with pytest.raises(InputError, match=message):
        load(write_file(train_content), test=write_file(test_content, "test.txt"))


ID_STRATEGY = st.text("abcXYZ019_-.é", min_size=1, max_size=6)


@ALLOW_FUNCTION_FIXTURES
@given(
    st.dictionaries(
        st.tuples(ID_STRATEGY, ID_STRATEGY), st.integers(-20, 20), min_size=1, max_size=30
    ),
    st.sampled_from([",", ";", "\t", "::", " ", "|"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_read_dataset_round_trips_text(write_file, value_by_pair, separator, newline, has_header):
    triples = [(user, item, value / 2) for (user, item), value in value_by_pair.items()]
    rows = [("user", "item", "rating"), *triples] if has_header else triples
    path = write_file(newline.join(separator.join(map(str, row)) for row in rows))
    assert sorted(to_triples(reader.read_dataset(path, ReadOptions()))) == sorted(triples)


@settings(ALLOW_FUNCTION_FIXTURES, max_examples=300)
@given(st.lists(st.sampled_from([*'17,,;:"\t \n\n-.x\0', "1,7,4\n", "3:\n", "2003-05-01", "user"])))
def test_read_dataset_returns_ratings_or_input_error_on_any_text(write_file, tokens):
    try:
        ratings = reader.read_dataset(write_file("".join(tokens)), ReadOptions()).ratings
    except InputError:
        return
    assert len(ratings)
    assert np.isfinite(ratings.values).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("ml-100k.zip", (100_000, 943, 1682)),
        ("ml-1m.zip", (1_000_209, 6040, 3706)),
        ("ml-10m-head.zip", (220, 6)),
        ("ml-25m-head.zip", (100_000, 757, 9786)),
        ("ml-latest-small.zip", (100_836, 610, 9724)),
        ("netflix/nf-21-movies.tar.gz", (50_684, 43_424, 21)),
        ("netflix/nf-dec2005.tar.gz", (971_225, 101_297, 15_932)),
        ("netflix/combined_data_1-user-sample.txt", (108_870, 2120, 4499 - 909)),
        ("other-ratings/filmtrust-ratings.txt", (35_497 - 3, 1508, 2071)),
        ("other-ratings/bx-book-ratings-part.csv", (39_268, 4287, 29_248)),
    ],
)
def test_load_real_file_has_expected_counts(real_data_path, name, expected_counts):
    ratings = load(real_data_path(name)).ratings
    counts = (len(ratings), ratings.n_users, ratings.n_items)
    assert counts[: len(expected_counts)] == expected_counts


def test_load_does_not_split_valid_file_in_python(write_file, monkeypatch):
    """`split_rows` only locates an invalid line; it takes ten times as long as the parsing."""
    monkeypatch.setattr("mfbench.io.tables.chunks.split_rows", None)
    path = write_file("".join(f"u{i},i{i % 7},{i % 5 + 1}\n" for i in range(500)))
    assert len(load(path).ratings) == 500
