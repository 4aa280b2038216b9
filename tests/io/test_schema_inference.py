"""Inference of column roles, on invented logs in public layouts and on generated tables."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from mfbench import InputError
from mfbench.io.tables import text
from mfbench.io.tables.options import ReadOptions
from mfbench.io.tables.reader import read_dataset

ROW_COUNT = 240
SECONDS = 1_600_000_000 + 40_000 * np.arange(ROW_COUNT)
DATES = pd.to_datetime(SECONDS, unit="s")
TIME_CONTENTS = {
    "seconds": SECONDS,
    "serial": 25_569 + SECONDS / 86_400,
    "millis": SECONDS * 1000,
    "iso": DATES.strftime("%Y-%m-%dT%H:%M:%S.000Z"),
    "utc": DATES.strftime("%Y-%m-%d %H:%M:%S UTC"),
    "us_date": DATES.strftime("%m/%d/%y %H:%M:%S"),
    "long_date": DATES.strftime("%a %b %d %H:%M:%S +0000 %Y"),
}


def make_contents(seed):
    """Return columns of invented content by kind. Pairs are unique, and times increase."""
    rng = np.random.default_rng(seed)
    users, items = np.divmod(rng.permutation(20 * 30)[:ROW_COUNT], 30)
    rows = np.arange(ROW_COUNT)
    events = rng.choice(3, ROW_COUNT)
    return TIME_CONTENTS | {
        "user": 17_001 + users,
        "text_user": [f"c{user}ab" for user in users],
        "item": 501 + items,
        "text_item": [f"0108{item:02}B" for item in items],
        "title": [f"Lamp, size {item}" for item in items],
        "rating": rng.integers(1, 6, ROW_COUNT),
        "count": rng.geometric(0.4, ROW_COUNT),
        "mostly_one": np.where(rows % 4, 1, 2 + rows % 3),
        "plays": rng.integers(1, 9000, ROW_COUNT),
        "hours": rng.integers(1, 9000, ROW_COUNT) / 10,
        "event": np.array(["view", "cart", "buy"])[events],
        "event_code": events + 1,
        "price": 2.25 + items % 11,
        "category": 1 + items % 5,
        "release": [f"2019-03-{item + 1:02}" for item in items],
        "country": np.array(["Norway", "Peru", "Chad"])[users % 3],
        "age": 20 + users,
        "order": 536_000 + users * 10 + rows % 4,
        "row_id": 9000 + rng.permutation(ROW_COUNT),
        "sparse_id": np.where(events == 2, rows.astype(str), ""),
        "percent": 7 * rows % 101,
        "small": rng.integers(0, 4, ROW_COUNT),
        "flag": rng.integers(0, 2, ROW_COUNT),
        "zero": np.zeros(ROW_COUNT, int),
        "text": rng.choice(["Fine", "Too long", "Dull"], ROW_COUNT),
    }


CONTENTS = make_contents(0)


def write_table(write_file, layout, contents=CONTENTS, sort_role=None):
    """Write `layout`, a list of `name/content[/role]`. Return the path and the expected roles."""
    names, kinds, roles = zip(*([*entry.split("/"), "skip"][:3] for entry in layout), strict=True)
    frame = pd.DataFrame({index: contents[kind] for index, kind in enumerate(kinds)})
    if sort_role in roles:
        frame = frame.sort_values(roles.index(sort_role))
    return write_file(frame.to_csv(index=False, header=any(names) and names)), roles


def read_suggestions(path, error):
    """Read `path` with each `--columns` option in `error`, and return the resulting roles."""
    options = re.findall(r"--columns (\S+)", str(error))
    assert all(shlex.split(option) == [option] for option in options)
    return [read_dataset(path, ReadOptions(columns=option)).schema.roles for option in options]


PUBLIC_LAYOUTS = {
    "retailrocket": "timestamp/millis/time visitorid/user/user event/event/event itemid/item/item "
    "transactionid/sparse_id",
    "online-retail": "InvoiceNo/order StockCode/text_item/item Description/title "
    "Quantity/count/count InvoiceDate/us_date/time UnitPrice/price CustomerID/user/user "
    "Country/country",
    "orders": "InvoiceNo/order CustomerID/user/user StockCode/item/item",
    "h-and-m": "t_dat/iso/time customer_id/text_user/user article_id/text_item/item price/price "
    "sales_channel_id/event_code",
    "instacart": "order_id/user/user product_id/item/item add_to_cart_order/count reordered/flag",
    "instacart-joined": "order_id/order product_id/item/item add_to_cart_order/count "
    "user_id/user/user order_number/count order_dow/small order_hour_of_day/rating "
    "days_since_prior_order/rating aisle_id/category",
    "groceries": "Member_number/user/user Date/us_date/time itemDescription/title/item",
    "yelp": "review_id/row_id user_id/text_user/user business_id/text_item/item "
    "stars/rating/rating useful/small funny/small text/text date/iso/time",
    "amazon-reviews": "marketplace/zero customer_id/user/user review_id/row_id "
    "product_id/text_item/item product_title/title star_rating/rating/rating helpful_votes/small "
    "review_date/iso/time",
    "amazon-food": "Id/row_id ProductId/text_item/item UserId/text_user/user ProfileName/text_user "
    "HelpfulnessNumerator/small Score/rating/rating Time/seconds/time Text/text",
    "lastfm": "userID/user/user artistID/item/item weight/plays/count",
    "lastfm-tracks": "user/text_user/user artist/category track/title/item played_at/iso/time",
    "million-song": "user_id/text_user/user song_id/text_item/item listen_count/count/count",
    "million-song-raw": "/text_user/user /text_item/item /count/rating",
    "steam": "user_id/user/user game/title/item behavior/event/event value/hours/count x/zero",
    "steam-raw": "/user/user /title/item /event/event /hours /zero",
    "steam-owned": "steamid/user/user appid/item/item playtime_forever/plays/count",
    "rees46": "event_time/utc/time event_type/event/event product_id/item/item "
    "category_id/category category_code/category brand/category price/price user_id/user/user "
    "user_session/order",
    "taobao": "/user/user /item/item /category /event/event /seconds/time",
    "tianchi": "user_id/user/user item_id/item/item behavior_type/event_code/event "
    "user_geohash/sparse_id item_category/category time/iso/time",
    "yoochoose": "SessionId/user/user Timestamp/iso/time ItemId/item/item Category/small",
    "yoochoose-raw": "/user/user /iso/time /item/item /zero",
    "goodreads": "user_id/user/user book_id/item/item is_read/flag rating/rating/rating "
    "date_added/long_date/time",
    "book-crossing": "User-ID/user/user ISBN/text_item/item Book-Rating/rating/rating",
    "recbole": "user_id:token/user/user item_id:token/item/item rating:float/rating/rating "
    "timestamp:float/seconds/time",
    "recbole-log": "session_id:token/user/user item_id:token/item/item count:float/count/count "
    "timestamp:float/seconds/time",
    "unnamed-rating": "user/user/user item/item/item q7/rating/rating timestamp/seconds/time",
    "unnamed-price": "user/user/user item/item/item q7/category timestamp/seconds/time",
    "item-value": "user/user/user item/item/item value/price timestamp/seconds/time",
    "kkbox": "msno/text_user/user song_id/text_item/item target/flag/rating",
    "spreadsheet-dates": "user/user/user item/item/item OrderDate/serial/time",
    "unnamed-item": "review_id/row_id user_id/user/user shop_id/item/item stars/rating/rating",
    "item-attributes": "user/user/user item/item/item weight/price release_date/release",
    "date-and-time-of-day": "user/user/user item/item/item time/text date/iso/time",
    "german": "Bestellnummer/order Artikelnummer/item/item Kundennummer/user/user "
    "Menge/count/count Preis/hours Datum/iso/time",
    "french": "N°commande/order Produit/item/item Client/user/user Quantité/count/count "
    "Remise/small",
    "spanish": "id_producto/item/item id_usuario/user/user puntuación/rating/rating fecha/iso/time",
    "russian": "Товар/item/item Покупатель/user/user Количество/count/count Цена/hours",
    "chinese": "商品ID/item/item 用户编号/user/user 评分/rating/rating",
    "korean": "상품/item/item 고객/user/user 평점/rating/rating",
    "shopify": "Name/order Email/text_user/user LineitemSku/item/item LineitemQuantity/count/count",
    "content": "content_id/item/item account_id/user/user",
    "loans": "patron_id/user/user isbn/item/item due_date/us_date checkout_date/iso/time",
    "analytics": "event_date/us_date event_timestamp/millis/time user_id/user/user "
    "item_id/item/item",
    "delivery-note": "user/user/user item/item/item delivery_note/row_id price/price",
    "helpfulness": "user/user/user item/item/item usefulCount/count q7/rating/rating",
    "item-named-like-attribute": "respondent/user/user brand/text_item/item nps/rating/rating",
    "unfamiliar-item-and-score": "user/user/user gadget/item/item liking/percent/rating",
    "unfamiliar-time": "Benutzer/user/user Lied/item/item Wertung/rating/rating Zeit/seconds/time",
    "hours-per-genre": "user/user/user genre/text_item/item hours/hours/count",
    "words-only": "/country/user /text/item /event/event",
}


@pytest.mark.parametrize("name", PUBLIC_LAYOUTS)
@pytest.mark.parametrize("sort_role", ["user", "item", "time"])
def test_read_dataset_infers_roles_of_public_layout(write_file, name, sort_role):
    path, expected_roles = write_table(
        write_file, PUBLIC_LAYOUTS[name].split(), sort_role=sort_role
    )
    dataset = read_dataset(path, ReadOptions())
    assert dataset.schema.roles == expected_roles
    assert dataset.summary()["events"] == ROW_COUNT
    if "time" in expected_roles:
        assert dataset.ratings.times.min() == SECONDS[0]


@pytest.mark.parametrize(
    "layout",
    [
        "/user/user /item/item /category /rating/rating /small /seconds/time",  # Ciao
        "/user/user /iso/time /item/item /price /rating/count",  # Yoochoose purchases
        "/text_user/user /text_item/item /title /plays/count",  # Last.fm 360K
        "/order /user/user /item/item /event/event /seconds/time",
        "/seconds/time /user/user /item/item /rating/rating",
        "/user/user /item/item /seconds/time /rating/rating",
        "user/user/user item/item/item q1/small q2/rating/rating",
        "user/user/user item/item/item q1/plays",
        "user/user/user item/item/item renewals/mostly_one/count price/price",
        "user/user/user item/item/item views/count clicks/small/count",
        "visitor_id/order client_id/user/user sku/item/item",
        "tuote/item/item asiakas/user/user hinta/price date/iso/time",
        "tuote/item/item asiakas/user/user arvosana/rating/rating teksti/text date/iso/time",
        "user/user/user item/item/item enjoyment/percent/rating comment/text",
        "user/user/user item/item/item position/small clicked/flag/count",
        "user/user/user date/iso/time brand/text_item/item nps/rating/rating",
    ],
)
def test_ambiguous_table_is_refused_with_working_options(write_file, layout):
    path, expected_roles = write_table(write_file, layout.split())
    with pytest.raises(InputError) as error:
        read_dataset(path, ReadOptions())
    assert expected_roles in read_suggestions(path, error.value)


@pytest.mark.parametrize(
    "layout",
    [
        "user/user/user item/item/item till/rating date/iso/time",
        "user/user/user item/item/item till/rating price/price",
        "user/user/user item/item/item progress/percent",
        "asiakas/user/user tuote/item/item kassa/rating",
    ],
)
def test_unfamiliar_scale_is_not_assumed_to_be_rating_if_pairs_repeat(write_file, layout):
    repeated_pairs = {kind: np.tile(CONTENTS[kind][:120], 2) for kind in ("user", "item", "price")}
    path, expected_roles = write_table(write_file, layout.split(), CONTENTS | repeated_pairs)
    with pytest.raises(InputError) as error:
        read_dataset(path, ReadOptions())
    assert expected_roles in read_suggestions(path, error.value)


def test_table_without_user_is_refused(write_file):
    path, _ = write_table(write_file, ["item_id/item", "price/price", "country/country", "ts/iso"])
    with pytest.raises(InputError, match="no column is a user"):
        read_dataset(path, ReadOptions())


NAMES_BY_ROLE = {
    "user": ["user_id", "CustomerID", "visitorid", "Member No", "client", "voter_id"],
    "item": ["item_id", "StockCode", "sku", "Track Name", "article", "gadget_id"],
    "rating": ["rating", "Stars", "review_score", "grade", "q7"],
    "count": ["quantity", "Qty", "plays", "view_count"],
    "event": ["event", "Action", "behavior_type", "eventType"],
    "time": ["timestamp", "OrderDate", "created_at", "t_dat"],
}
CONTENT_KINDS_BY_ROLE = {
    "user": ["user", "text_user"],
    "item": ["item", "text_item", "title"],
    "event": ["event", "event_code"],
    "time": ["seconds", "millis", "iso", "us_date"],
}
EXTRA_COLUMNS = [
    "price/price",
    "x1/price",
    "x2/category",
    "x3/age",
    "country/country",
    "category_id/category",
    "order_id/order",
    "id/row_id",
    "channel/event_code",
    "position/rating",
    "is_mobile/flag",
    "comment/text",
    "avg_rating/category",
    "release_date/release",
    "description/title",
]


def test_generated_tables_are_read_correctly_or_refused(write_file):
    refusal_count = 0
    table_count = 100
    for seed in range(table_count):
        rng = np.random.default_rng(seed)
        optional_roles = ["rating", "time"] if seed % 3 == 0 else ["count", "event", "time"]
        roles = ["user", "item", *(role for role in optional_roles if rng.random() < 0.6)]
        layout = [
            f"{rng.choice(NAMES_BY_ROLE[role])}/"
            f"{rng.choice(CONTENT_KINDS_BY_ROLE.get(role, [role]))}/{role}"
            for role in roles
        ]
        if layout[0].startswith("voter") and layout[1].startswith("gadget"):
            continue  # no name tells the two apart, so their order decides
        layout += list(rng.choice(EXTRA_COLUMNS, rng.integers(5), replace=False))
        path, expected_roles = write_table(
            write_file, rng.permutation(layout), make_contents(seed), rng.choice(roles)
        )
        try:
            assert read_dataset(path, ReadOptions()).schema.roles == expected_roles, layout
        except InputError as error:
            assert expected_roles in read_suggestions(path, error), layout  # noqa: PT017
            refusal_count += 1
    assert refusal_count < table_count / 10


def test_statistics_use_rows_beyond_the_first_ones(write_file):
    # The first 100 rows have one item, so they cannot show that `q` is constant for each item.
    rows = [f"{user},{item},{item % 5 + 1}" for item in range(9) for user in range(100)]
    assert read_dataset(write_file("\n".join(["user,item,q", *rows])), ReadOptions()).is_implicit


def test_later_rows_settle_day_and_month(write_file, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 100)
    rows = [f"{user},{day},12/{day}/2010 8:26" for day in range(1, 15) for user in range(10)]
    dataset = read_dataset(write_file("\n".join(["user,item,date", *rows])), ReadOptions())
    assert dataset.summary()["first_time"] == "2010-12-01T08:26:00Z"
    assert dataset.schema.time_format == "%m/%d/%Y %H:%M"
