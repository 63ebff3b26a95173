import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import convo
from convo.tools.builtin import sql_tool

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


def test_rows_are_json_and_the_schema_is_offered(shop):
    query = sql_tool(shop)
    assert query("SELECT * FROM sales") == '["item", "amount"]\n["tea", 1.234]\n["茶", 4.0]\n["tea", null]\n(3 rows.)'
    assert "CREATE TABLE sales (item TEXT, amount REAL /* in euros */);" in query.schema["function"]["description"]
    assert query.idempotent
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(query, ["SELECT 1 AS n"] * 8)) == {'["n"]\n[1]\n(1 row.)'}


@pytest.mark.parametrize(
    ("sql", "first"),
    [
        ("-- how many?\n/* DELETE */ select count(*) from sales; -- done", 3),
        ("WITH t AS (SELECT max(amount) m FROM sales) SELECT m FROM t", 4),
        ("SELECT 'DROP TABLE sales; --'", "DROP TABLE sales; --"),
        ("SELECT sum(value) FROM json_each('[1, 2]')", 3),
        ("SELECT body FROM notes WHERE notes MATCH 'tea'", "green tea sells"),
        ("SELECT count(*) FROM places", 0),
        ("SELECT name FROM pragma_table_info('sales')", "item"),
        ("PRAGMA TABLE_INFO(sales)", 0),
        ("SELECT x'00ff'", "[blob of 2 bytes]"),
        ("SELECT CAST(x'61ff' AS TEXT)", "a\ufffd"),
    ],
)
def test_any_way_of_reading_works(shop, sql, first):
    assert json.loads(sql_tool(shop)(sql).splitlines()[1])[0] == first


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM sales",
        "WITH t AS (SELECT 1) UPDATE sales SET amount = 0 RETURNING *",
        "SELECT 1; DROP TABLE sales",
        "CREATE TEMP TABLE t (a)",
        "UPDATE sqlite_master SET sql = ''",
        "INSERT INTO notes(notes) VALUES ('optimize')",
        "ATTACH 'other.db' AS other",
        "VACUUM",
        "VACUUM INTO 'copy.db'",
        "PRAGMA user_version = 7",
        "PRAGMA query_only(0)",
        "PRAGMA journal_mode = WAL",
        "BEGIN EXCLUSIVE",
        "SELECT load_extension('absent')",
    ],
)
def test_nothing_is_changed_or_made(shop, sql):
    before = shop.read_bytes()
    with pytest.raises((PermissionError, ValueError), match=r"read-only|not authorized|one statement|may not be mod"):
        sql_tool(shop)(sql)
    assert shop.read_bytes() == before
    assert list(shop.parent.iterdir()) == [shop]


def test_limits_on_rows_size_and_time(shop):
    query = sql_tool(shop, max_rows=3)
    assert query("SELECT * FROM sales").endswith("(3 rows.)")
    assert "[3]\n(Cut at the limit of 3 rows" in query(f"{ENDLESS} SELECT i FROM n")
    wide = sql_tool(shop)(f"{ENDLESS} SELECT hex(zeroblob(5000)) FROM n")
    assert "cut from 10000 characters" in wide
    assert "as no more fit" in wide
    assert len(wide.encode()) <= convo.limits.output_bytes
    with pytest.raises(ValueError, match="limit of 1 MB"):
        query("SELECT zeroblob(900000000)")
    for sql in ("SELECT count(*) FROM n", "SELECT i FROM n WHERE i < 3"):  # before the first row, and after it
        with pytest.raises(TimeoutError, match=r"limit of 0\.1 s"):
            sql_tool(shop, timeout=0.1)(f"{ENDLESS} {sql}")


def test_it_sees_what_an_open_writer_has_committed(shop):
    query = sql_tool(shop)
    with closing(sqlite3.connect(shop, isolation_level=None)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; DELETE FROM sales")
        assert query("SELECT * FROM sales").endswith("(0 rows.)")


def test_mistakes_are_named(shop, tmp_path):
    with pytest.raises(ValueError, match="no such column: price"):
        sql_tool(shop)("SELECT price FROM sales")
    with pytest.raises(ValueError, match="not a query"):
        sql_tool(shop)("-- nothing")
    (tmp_path / "sales.csv").write_text("item,amount\n")
    for path, problem in [("absent.db", "no database at"), ("sales.csv", "cannot be read as a SQLite")]:
        with pytest.raises(convo.ConvoError, match=problem):
            sql_tool(path)
    with pytest.raises(convo.ConvoError, match="max_rows must be"):
        sql_tool(shop, max_rows=0)
