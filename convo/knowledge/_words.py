"""Keyword search. Chinese and its like have no spaces, so each character and each pair of them counts as a word."""

import re
import sqlite3
import unicodedata
from itertools import groupby, pairwise

# Thai, kana, Han and Hangul.
_UNSPACED = "\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U000323af"

_RUN = re.compile(f"[{_UNSPACED}]+")
_MOST_TERMS = 128
_MOST_MATCHES = 10_000  # ranking costs the same for each match, however little its word says
_FILLER = frozenset(
    """a about am an and any are as at be been but by can could did do does for from had has have he her his how i if
    in into is it its me my of on or our please s she should so t than that the their them then there these they this
    those to us was we were what when where which who whom why will with would you your
    的 了 是 在 和 吗 呢 吧 啊 请 我 你 他 她 它 这 那 什 么 什么 怎 怎么 如何 哪""".split()  # noqa: SIM905
)


def indexed(text: str) -> str:
    """`text` as FTS5 should see it. NFKC turns full-width letters, and a PDF's ligatures, into plain ones."""
    return _RUN.sub(_spaced, unicodedata.normalize("NFKC", text))


def best_matches(db: sqlite3.Connection, query: str, limit: int, among: str, values: list[str]) -> list[int]:
    """Ids by BM25. `among` is a further condition on the passage, or empty."""
    matches = f"FROM words JOIN passages ON id = words.rowid AND {among}" if among else "FROM words"
    matches += " WHERE words MATCH ?"
    counting = f"SELECT count(*) FROM (SELECT 1 {matches} LIMIT {_MOST_MATCHES})"
    counts = {term: db.execute(counting, [*values, term]).fetchone()[0] for term in _terms(query)}
    present = sorted(filter(counts.get, counts), key=counts.__getitem__)
    if not present:
        return []
    chosen: list[str] = []
    total = 0
    for term in present:
        total += counts[term]
        if total > _MOST_MATCHES and chosen:
            break
        chosen.append(term)
    ranking = f"SELECT words.rowid {matches} ORDER BY bm25(words), words.rowid LIMIT ?"
    if counts[chosen[0]] == _MOST_MATCHES and len(present) > 1:  # every word is common, so only together do they tell
        rows = db.execute(ranking, [*values, " AND ".join(present), limit]).fetchall()
        if rows:
            return [number for [number] in rows]
    return [number for [number] in db.execute(ranking, [*values, " OR ".join(chosen), limit])]


def _terms(query: str) -> list[str]:
    """Quoted, and made of letters and digits only, so that nothing in a query is read as FTS5's syntax."""
    runs = groupby(indexed(query).lower(), key=lambda character: unicodedata.category(character)[0] in "LNM")
    words = list(dict.fromkeys("".join(run) for is_word, run in runs if is_word))
    telling = [word for word in words if word not in _FILLER] or words
    if len(telling) > _MOST_TERMS:  # a long message usually has its question at one end
        telling = telling[: _MOST_TERMS // 2] + telling[-_MOST_TERMS // 2 :]
    return [f'"{word}"' for word in telling]


def _spaced(run: re.Match[str]) -> str:
    return f" {' '.join([*run[0], *map(''.join, pairwise(run[0]))])} "
