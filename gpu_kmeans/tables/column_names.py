"""What a column's name says about its numbers. Names are only evidence: `identifiers` also judges the values."""

from __future__ import annotations

import re
from dataclasses import dataclass


def _words(text: str) -> set[str]:
    return set(text.split())


_ID_WORDS = _words("id uuid guid zip zipcode postcode plz fips isbn ean upc sku ssn mrn iban")
_PHONE_WORDS = _words("phone telephone telefon telefono tel mobile cell fax contact msisdn")
_KEY_WORDS = _words("no nr num number key code index idx row ref reference # customer account")
_INDEX = re.compile(r"index|idx|level\d+|row(no|num|number|index|names?)?|#")
_PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")
_PLACEHOLDER = re.compile(r"(?i)([a-z]|col|column|dim|feat|feature|var|attr)?[ _.]?\d*")
_THINGS = (
    "account|article|batch|booking|card|case|client|cust|customer|device|emp|employee|invoice|item|lot|member|"
    "order|part|participant|patient|person|phone|policy|post|postal|product|record|sample|serial|session|shop|station|"
    "store|student|subject|supplier|ticket|tracking|transaction|user|vendor|zip"
)
_ID = re.compile(rf"({_THINGS})(no|nr|num|number|key|code|ref|idx|index|#)|id({_THINGS})|.{{3,}}(nummer|nr)")
# Any other word that ends in "id" is taken for one such as patientid.
_ORDINARY_WORD_IN_ID = re.compile(
    r".*(paid|acid|lipid|valid|fluid|liquid|solid|humid|hybrid|covid|thyroid|steroid|opioid|centroid|noid|android)"
    r"|(max|min|high|low|last|avg|best)?(bid|mid|aid|kid|grid|lid)|void|avoid|rapid|arid|laid|said|did|squid|pyramid"
    r"|medicaid|madrid|david|ovid|raid|rigid|vivid|turbid|morbid|comorbid|diploid|sigmoid|amyloid|alkaloid|colloid"
    r"|carotid|aphid|orchid"
)
_DATE_WORDS = _words("date datetime timestamp datum fecha")
_TIME_WORDS = _words("time ts at on epoch created updated modified joined day month period dt dob")
_SPAN_WORDS = _words("to since from until days")
_PERIOD = re.compile(r"(.*time|year|month|week|day)s?")
_QUANTITIES = (
    r".*(amount|balance|budget|cost|income|price|profit|revenue|salary|salaries|sale|spend|total)"
    r"|amt|depth|distance|expense|fare|fee|height|length|rent|temp|temperature|turnover|volume|wage|weight|width"
    r"|.*(betrag|einkommen|gehalt|preis|umsatz)|ingreso|precio|preço|prix|renda|revenu|salaire|salario|venta"
)
_QUANTITY = re.compile(rf"({_QUANTITIES})s?\d*")
# The second group can also name a label, as "Step 2" and "Area 51" do.
_MEASURE = re.compile(
    rf"({_QUANTITIES}|.*(count|score|value|einwohner)"
    r"|age|altitude|area|asset|avg|byte|calorie|cap|capacity|charge|click|credit|debt|deposit|download|duration"
    r"|earning|easting|elevation|energy|eur|follower|gbp|gdp|gross|kcal|kg|km|kwh|like|limit|loan|mass|max|mean|median"
    r"|mile|mileage|min|mm|ms|n|northing|odometer|pay|payment|point|pop|population|power|premium|qty|quantity|saving"
    r"|second|size|sold|speed|spending|spent|sqft|step|sum|tax|unit|usd|view|visit|visitor|vote|worth|[xyz]"
    r"|cholesterol|conc|concentration|displacement|dose|frequency|glucose|horsepower|hour|intensity|latency|minute"
    r"|pressure|rate|rpm|yield)s?"
)
_VECTORS = re.compile(r"embeddings?|emb|vectors?|vec")


@dataclass(frozen=True)
class ColumnName:
    """A name as lowercase words. In English the last word says what the column is: a `sales_order` is an order."""

    text: str
    words: tuple[str, ...]

    @classmethod
    def of(cls, text: str) -> ColumnName:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
        return cls(text, tuple(re.findall(r"[^\W_]+|#", spaced.lower())) or ("",))

    @property
    def is_pandas_index(self) -> bool:
        return _PANDAS_INDEX.fullmatch(self.text) is not None

    @property
    def is_index(self) -> bool:
        return _INDEX.fullmatch("".join(self.words)) is not None

    @property
    def is_placeholder(self) -> bool:
        """Such as `a`, `V1` and `column_3`."""
        return _PLACEHOLDER.fullmatch(self.text) is not None

    @property
    def is_id(self) -> bool:
        """Such as `CustomerID`, `patientid` and `Order No`, but not `id_count` or `orders_per_id`."""
        first, last = self.words[0], self._last
        if "per" in self.words or self.ends_in_measure:
            return False
        if last.endswith("id") or last in _ID_WORDS or first == "id" or (last in _KEY_WORDS and first in _ID_WORDS):
            return True
        return bool(_ID.fullmatch(last) or _ID.fullmatch("".join(self.words[-2:])))

    @property
    def is_key(self) -> bool:
        """Such as `key` and `loan_number`, which can also be counts."""
        return self.words[-1] in _KEY_WORDS

    @property
    def has_phone(self) -> bool:
        return not _PHONE_WORDS.isdisjoint(self.words)

    @property
    def is_date(self) -> bool:
        """Such as `order_date`, but not `days_to_date` or `sales_to_date`."""
        return self.words[-1] in _DATE_WORDS and _SPAN_WORDS.isdisjoint(self.words)

    @property
    def has_time(self) -> bool:
        return not (_DATE_WORDS | _TIME_WORDS).isdisjoint(self.words)

    @property
    def is_period(self) -> bool:
        """Such as `year`, `waiting_time` and `days_to_date`."""
        return bool(_PERIOD.fullmatch(self._last)) or self.words[0] in ("days", "weeks", "months", "years")

    @property
    def has_measure(self) -> bool:
        """Such as `income_last_year`, and so also `sales_rep`."""
        return any(map(_is_measure, self.words))

    @property
    def ends_in_measure(self) -> bool:
        """Such as `annual_income`, `sales_2024` and `revenue_per_store`."""
        words = self.words[: self.words.index("per", 1)] if "per" in self.words[1:] else self.words
        return _is_measure(next((word for word in reversed(words) if not word.isdecimal()), ""))

    @property
    def is_quantity(self) -> bool:
        """Such as `price` and `net_weight`, which no label is called."""
        return _QUANTITY.fullmatch(self.words[-1]) is not None

    @property
    def is_vectors(self) -> bool:
        return _VECTORS.fullmatch(self.words[-1]) is not None

    @property
    def _last(self) -> str:
        """The last word without a number after it, as in `id2` and `id_2`."""
        return self.words[-1].rstrip("0123456789") or self.words[0]


def _is_measure(word: str) -> bool:
    stem = word.rstrip("0123456789")
    return bool(_MEASURE.fullmatch(stem) or _ORDINARY_WORD_IN_ID.fullmatch(stem))
