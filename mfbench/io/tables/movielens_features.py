"""Reader of the user and movie features in MovieLens archives."""

import csv
import re
from pathlib import Path

from mfbench.data.entity_table import EntityTable
from mfbench.io.archives import ArchiveMember, iter_members, translate_archive_errors
from mfbench.io.tables.feature_encoding import encode_features

_ML_100K_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)
_USER_COLUMNS_BY_FILENAME = {
    "u.user": ("age", "gender", "occupation", "zip"),
    "users.dat": ("gender", "age", "occupation", "zip"),
}
_MOVIE_FILENAMES = ("u.item", "movies.dat", "movies.csv")


def read_movielens_features(archive_path: Path) -> tuple[EntityTable | None, EntityTable | None]:
    """Return the user features (age, gender, occupation, region) and movie features (year, genres).

    Either is None if the archive has no such file.
    """
    user_table = None
    item_table = None
    encoding = "latin-1" if archive_path.stem in ("ml-100k", "ml-1m") else "utf-8"
    with translate_archive_errors(archive_path):
        for member in iter_members(archive_path):
            if member.name in _USER_COLUMNS_BY_FILENAME:
                user_table = _read_user_features(member, encoding)
            elif member.name in _MOVIE_FILENAMES:
                item_table = _read_movie_features(member, encoding)
    return user_table, item_table


def _read_rows(member: ArchiveMember, encoding: str) -> list[list[str]]:
    lines = member.stream.read().decode(encoding, "replace").rstrip().split("\n")
    if member.name.endswith(".csv"):
        return list(csv.reader(lines))[1:]
    separator = "::" if member.name.endswith(".dat") else "|"
    return [line.rstrip("\r").split(separator) for line in lines]


def _read_user_features(member: ArchiveMember, encoding: str) -> EntityTable:
    ids, *feature_columns = map(list, zip(*_read_rows(member, encoding), strict=True))
    columns = dict(zip(_USER_COLUMNS_BY_FILENAME[member.name], feature_columns, strict=True))
    columns["region"] = [f"zip {zip_code[:1]}" for zip_code in columns.pop("zip")]
    return encode_features(ids, columns, member.location)


def _read_movie_features(member: ArchiveMember, encoding: str) -> EntityTable:
    rows = _read_rows(member, encoding)
    titles = [row[1] for row in rows]
    years = ["".join(re.findall(r"\((\d{4})\)", title)[-1:]) for title in titles]
    columns = {"title": titles, "year": years, "genres": list(map(_get_genres, rows))}
    return encode_features([row[0] for row in rows], columns, member.location)


def _get_genres(row: list[str]) -> str:
    """Return a movie's genres joined by `|`. MovieLens 100K stores one flag column per genre."""
    if len(row) == 3:
        return row[2]
    genre_flags = zip(_ML_100K_GENRES.split(), row[5:], strict=False)
    return "|".join(genre for genre, flag in genre_flags if flag == "1")
