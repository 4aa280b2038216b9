"""The words that the reader recognizes in column names and event types.

Each name pattern must match the whole result of `canonicalize_name`. Within a role, the patterns
are in descending priority. The decisions that use them are in `column_heuristics`.
"""

import re
import unicodedata
from functools import cache

from mfbench.data.schema import ColumnRole

# Matches the suffix of `Rating (1-5)`, but not the year in a movie title.
ANNOTATION_PATTERN = re.compile(r"[(\[](?!\d{4}\b).*")
PLACEHOLDER_NAME_PATTERN = r"([a-z]|col|column)?_?\d*"  # unnamed, 2, V3 or column_3

_ID_SUFFIX = "_?(ids?|idx|code|no|nr|num|number|key|hash|sha1?|uu?id|guid|mbid)"
_USER_ENTITIES = (
    "user|customer|cust|reviewer|member|visitor|client|shopper|buyer|listener|reader|player|viewer"
    "|household|person|student|subscriber|consumer|rater|critic|patron|guest|steam|cookie"
    "|learner|borrower|patient|respondent"
)
_ITEM_ENTITIES = (
    "item|movie|film|product|prod|book|isbn|asin|article|sku|stock_?code|upc|goods|song|track"
    "|recording|game|anime|business|venue|restaurant|recipe|video|beer|wine|joke|news|course|hotel"
    "|listing|poi|episode|app(?=_?id)|place(?=_?id)|show"
)
_SESSION_ENTITIES = "session|visit|basket|cart|order|invoice|transaction|receipt|bill|playlist"
_EVENT_WORDS = "event|action|behaviou?r|activity|interaction"


def _make_entity_patterns(entities: str) -> tuple[str, ...]:
    return (
        f"({entities})s?{_ID_SUFFIX}",
        f"({entities})s?",
        f"(.+_)?({entities})(_[a-z]+)?{_ID_SUFFIX}",
        f"({entities})_?(full_?)?(name|title|description|url)",
    )


NAME_PATTERNS_BY_ROLE: dict[ColumnRole, tuple[str, ...]] = {
    "user": (*_make_entity_patterns(_USER_ENTITIES), *_make_entity_patterns("account|e_?mail")),
    "item": (
        *_make_entity_patterns(_ITEM_ENTITIES),
        ".+_(sku|isbn|asin|upc)",
        f"(content|post|ad){_ID_SUFFIX}",
        *_make_entity_patterns("album|artist"),
    ),
    "rating": (
        "(?!avg|average|mean|helpful|useful).*(rating|stars|score|overall)(_value|_given)?",
        "star|grade|vote|rate|points|mark|preference|relevance|liked?|label|feedback|satisfaction"
        "|note|nota|thumbs?(_up)?",
    ),
    "count": (
        "(.+_)?(quantity|qty)(_.+)?|counts?|cnt|weights?|plays|(play|listen)_?counts?",
        "(?!helpful|useful)(.+_)?"
        "(count|cnt|plays|listens|views|clicks|visits|purchases|units|freq|frequency|strength"
        "|hours|minutes|seconds|duration)(_played|_watched|_sold)?|(view|click|purchase)count|n|times"
        "|(n|num|times)_.+|(play|watch|dwell)_?time(_.+)?",
    ),
    "event": (
        f"(.+_)?({_EVENT_WORDS})_?(type|name|code|kind)(_id)?",
        f"{_EVENT_WORDS}|type|action_id",
    ),
    "time": (
        "(event_?)?timestamp",
        "(event|order|purchase|invoice|transaction|review|created?|start|t)"
        "(ed)?_?(date|dat|time|datetime|timestamp|ts|at)",
        ".*(date|time|stamp).*|(.+_)?(ts|dt|dat|at|day|when|created)(_.+)?",
    ),
}
FOLLOW_UP_TIME_PATTERN = "(.+_)?(due|return|ship|deliver|end|updat|modif|expir).*"
ID_PATTERN = f".+_{_ID_SUFFIX}|.*(?<!pa|al|.b)id"
SESSION_NAME_PATTERN = f"(.+_)?({_SESSION_ENTITIES}){_ID_SUFFIX}|(user_)?({_SESSION_ENTITIES})"
ROW_ID_NAME_PATTERN = f"((review|rating|row|record|log|line|entry|click|view)_?)?{_ID_SUFFIX}"
OUTCOME_NAME_PATTERN = (
    "(is_|has_)?(click(ed)?|purchased?|bought|viewed|watched|read|recommended|voted_up"
    "|correct|target|y)"
)
# Names of columns that describe a user, an item or the context, and so hold no id and no feedback.
ATTRIBUTE_NAME_PATTERN = (
    f"(.+_)?({_EVENT_WORDS}|amount|cost|revenue|total|spend|spent|discount|fee|tax|currency|status"
    "|state|cat|class|genres?|kind|channel|device|platform|os|browser|referrer|country|region|city"
    "|zip|postcode|gender|sex|age|year|month|week|weekday|day|dow|hour|order|position|pos|rank"
    "|step|sequence|seq|slot|group|segment|department|aisle|brand|size|colou?r|version|lat|lon"
    "|lng|latitude|longitude|flag|is|has|reordered|helpful|avg|average"
    "|paid|sales|profit|payment|instal+ments|season|scroll|percent|percentage|pct)(_.+)?"
    "|.*(price|type|category).*"
)
EVENT_TYPE_PATTERN = re.compile(
    r"pv|fav|buy|(page|item|product)?[ _-]?(view|click|purchase|play|listen|watch|like|order|visit"
    r"|share|rate)(e?d)?|add[ _-]?to[ _-]?cart|cart|transaction|checkout|impression|bookmark",
    re.IGNORECASE,
)

_FOREIGN_WORDS_BY_ENGLISH_WORD = {
    "user": "benutzer nutzer utilisateur usuario utente gebruiker użytkownik användare kullanici "
    "пользователь 用户 ユーザー 사용자",
    "customer": "kunde kunden cliente klant klanten klient kund müşteri покупатель клиент 客户 "
    "顾客 顧客 会员 会員 고객 회원",
    "product": "produkt artikel produit producto artículo produto prodotto articolo ürün товар "
    "商品 产品 상품",
    "movie": "película filme фильм 电影 映画 영화",
    "book": "buch livre libro livro boek книга",
    "rating": "bewertung voto puntuación valoración calificación avaliação valutazione "
    "beoordeling ocena betyg puan оценка 评分 評価 평점",
    "quantity": "menge anzahl quantité cantidad quantidade quantità aantal antal ilość adet "
    "количество 数量 수량",
    "price": "preis prix precio preço prezzo prijs pris cena fiyat цена 价格 単価 価格 가격",
    "discount": "rabatt remise descuento desconto sconto korting скидка",
    "order": "bestell bestellung commande pedido ordine заказ 订单 注文 주문",
    "id": "nummer numéro código codice 编号 番号",
}


def _split_words(text: str) -> list[str]:
    """Split `text` into lowercase words without accents, at punctuation and in camel case."""
    characters = unicodedata.normalize("NFKD", text.replace("°", "o"))
    text = "".join(character for character in characters if not unicodedata.combining(character))
    text = re.sub(r"(?<=\w)(nummer|编号|番号)\b", r" \1", text)
    pattern = r"[A-Z]{2,}(?![a-z])|[A-Z]?[a-zß-ɏ]+\d*|[A-Z]|\d+|[^\W\d_A-Za-z]+"
    return [word.lower() for word in re.findall(pattern, text)]


@cache
def _get_translations() -> dict[str, str]:
    return {
        foreign_word: english_word
        for english_word, text in _FOREIGN_WORDS_BY_ENGLISH_WORD.items()
        for foreign_word in _split_words(text)
    }


def canonicalize_name(name: str) -> str:
    """Return a column's name as lowercase English words joined by "_", with any "id" last."""
    words = _split_words(ANNOTATION_PATTERN.sub("", name.split(":")[0]))
    words = [_get_translations().get(word, word) for word in words]
    if len(words) == 2 and words[0] in ("id", "no"):  # id_cliente or N° commande
        words.reverse()
    return "_".join(words)
