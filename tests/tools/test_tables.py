"""SQL over the conversation's sheets and CSV files."""

import random
import sqlite3
import statistics
import threading
from contextlib import closing
from decimal import Decimal
from itertools import combinations
from pathlib import Path

import pytest

from llmchat.core.config.settings import Settings
from llmchat.core.tools import tables
from llmchat.core.tools.sources import ToolSources
from llmchat.core.values.messages import File, Message, Page, ToolCall
from llmchat.core.values.request import Request
from tests.cli.shell import run
from tests.documents.samples import xlsx
from tests.scripted import call

SALES = "Region,Unit price\nNorth,5\nSouth,2\nnorth,\n"


def toolbox(text):
    asking = Message.of("user", "", File.of("t.csv", text), File.of("a.txt", "a,b\n1,2"))
    return ToolSources(Settings()).toolbox(["tables"]).for_request(Request((asking,)))


def query(text, sql):
    return toolbox(text).run(ToolCall("query_tables", {"sql": sql}), threading.Event()).text


def test_the_model_is_told_names_that_need_no_quotes():
    (tool,) = toolbox('Order,Unit price (€),2025,Tax %,,"a""); --",Order\nx,5,6,7,8,y,z\n').offered
    columns = "_order TEXT, unit_price REAL, _2025 REAL, tax_percent REAL, column_5 REAL, a TEXT, _order_2 TEXT"
    assert tool.description.endswith(f"\nt({columns})")


def test_numbers_divide_as_numbers_and_text_matches_in_any_case():
    assert query(SALES, "SELECT unit_price / 2 AS half FROM t WHERE region = 'NORTH';") == "half\n2.5\nNULL"
    assert query(SALES, "SELECT sum(unit_price) OVER (ROWS 1 PRECEDING) AS s FROM t") == "s\n5\n7\n2"


def test_every_window_gives_what_sqlite_gives_also_where_it_is_empty():
    with closing(sqlite3.connect(":memory:")) as plain:
        plain.executescript("CREATE TABLE t (unit_price); INSERT INTO t VALUES (5), (2), (NULL)")
        bounds = ["UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW", "1 FOLLOWING", "2 FOLLOWING"]
        frames = [f"BETWEEN {start} AND {end}" for start, end in combinations([*bounds, "UNBOUNDED FOLLOWING"], 2)]
        frames += [*bounds[:4], "CURRENT ROW EXCLUDE CURRENT ROW", "1 PRECEDING EXCLUDE GROUP"]
        windows = [f"OVER (ORDER BY unit_price {unit} {one})" for unit in ("ROWS", "RANGE", "GROUPS") for one in frames]
        for window in [*windows, "FILTER (WHERE unit_price > 9) OVER ()"]:
            sql = f"SELECT sum(unit_price) {window} AS s FROM t"
            expected = [str(value).replace("None", "NULL") for (value,) in plain.execute(sql)]
            assert query(SALES, sql).split("\n")[1:] == expected, window


@pytest.mark.parametrize(
    ("text", "described"),
    [("Sales\na,b\nx,1", "stdin(a TEXT, b REAL)"), ("Dear Ann,\nThanks\nYours, Bob\n", "None"), ("a, " * 9999, "None")],
    ids=["one row", "letter", "one long line"],
)
def test_piped_input_is_a_table_if_it_starts_like_one(text, described):
    assert tables.Tables([File.of("stdin", text)]).describe().startswith(described)


@pytest.mark.parametrize(
    "text",
    [
        "Item,Price,Day\nTea,1200.5,a\nJam,-0.25,b\n",
        'Sales report,,\n,,\nItem,Price,Day\nTea,"€1,200.50",a\n\nJam,(€0.25),b\nTotal,"€1,200.25",\nSource: us,,\n',
        "sep=;\nAccount:;123\nItem;Price;Day\nTea;1.200,50 €;a\nJam;0,25-;b\n",
        "Item\tPrice\tDay\nTea\t1 200,5\ta\nItem\tPrice\tDay\nJam\t−0,25\tb\n",
        "Item,Price,Day\n,(EUR),\nTea,１２００．５,a\nJam,-0.25,b\n",
        "Item, Price, Day\nTea, 1200.5, a\nOil, n/a, c\nJam, -25%, b\n",
        "Item,Price,Day\nTea,1201 [=1200.5],a\nOil,1201 [=1200.5] [merged],c\nJam,-0.25,b\n[left out: hidden row 9]",
    ],
    ids=["plain", "report", "German bank", "pages", "units", "spaces", "sheet"],
)
def test_a_table_as_people_save_it_gives_the_same_mean(text):
    assert query(text, "SELECT avg(price), count(price) FROM t").split("\n")[1] == "600.125,2"


@pytest.mark.parametrize(
    ("text", "sql", "words"),
    [
        ("a,b\nx,1\ny,2\nTotal,3", "SELECT sum(b) FROM t", "\n3\n[t leaves out 1 row of totals or notes: Total]"),
        ("a,b\nx,1\ny,2\nz,<5", "SELECT max(b) FROM t", "\n2\n[b has 1 cell without a number, taken as NULL: <5]"),
        ("a,b\nx,€1\ny,£2", "SELECT sum(b) FROM t WHERE b_unit = '£'", "\n2\n[b mixes the units £, €]"),
        ("a;b\nx;1.234\ny;2.500", "SELECT sum(b) FROM t", "1.234 could have a decimal mark or a thousands separator"),
        ("a,b\nSmith [1],5\nJones [2],6", "SELECT max(a) FROM t", "\nSmith [1]"),
        ("a,b\nx,1\ny,2\nz,20.09 [3]", "SELECT sum(b) FROM t", "\n3\n[b has 1 cell without a number"),
        ("a,b\nx,37:30", "SELECT sum(b) FROM t", "use hours(column)"),
        ("a,b\nx,37:30", "SELECT sum(b) OVER (ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) FROM t", "use hours(column)"),
        ("a,b\nx,37:30", "SELECT sum(b) OVER (ORDER BY a ROWS UNBOUNDED PRECEDING) FROM t", "use hours(column)"),
        ("a,b\nx,37:30", "SELECT SUM(t.b) OVER (ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING) FROM t", "use hours(column)"),
        ("a,b\nx,37:30\ny,0:15", "SELECT sum(hours(b)) FROM t", "\n37.75"),
        ("a,b\n00501,4000123456789012345", "SELECT * FROM t", "\n00501,4000123456789012345"),
        ("a,b\nx,9007199254740993", "SELECT b FROM t", "\n9007199254740993"),
        ("a,b\n13/01/2026,1\n02/03/2026,2", "SELECT max(a) FROM t", "\n2026-03-02"),
        ("a,b\n13/01/2026,1\nn/a,3\n02/03/2026,2", "SELECT max(a) FROM t", "\n2026-03-02"),
        ("a,b\n13/01/2026,1\nopen,3\n02/03/2026,2", "SELECT max(a) FROM t", "sort only as text"),
        ("a,b\n1/13/26,1\n10/3/26,2", "SELECT max(a) FROM t", "sort only as text"),
        ("a,b\n12/01/2026,1\n02/03/2026,2", "SELECT max(a) FROM t", "day and month cannot be told apart"),
        ("x,1.5\ny,2", "SELECT sum(column_2) FROM t", "\n3.5"),
        (",2025,,2026,\nArea,Q1,Q2,Q1,Q2\nx,1,2,3,4", "SELECT q1_2026 FROM t", "\n3"),
        ("Note\na; b\nc\nd\ne; f\ng", "SELECT count(note) FROM t", "\n5"),
        ("Mass\n1.5\n2", "SELECT sum(mass) FROM t", "\n3.5"),
        (SALES, "SELECT price FROM t", "no such column: price. Give one SELECT on these tables:\nt(region TEXT"),
    ],
)
def test_what_could_mislead_is_handled_or_said(text, sql, words):
    assert words in query(text, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM t",
        "DROP TABLE t",
        "ATTACH 'made.db' AS a",
        "VACUUM INTO 'made.db'",
        "PRAGMA temp_store = FILE",
        "SELECT 1; DELETE FROM t",
        "SELECT length(zeroblob(1e9))",
        "",
    ],
)
def test_only_a_select_runs(tmp_path, monkeypatch, sql):
    monkeypatch.chdir(tmp_path)
    assert query(SALES, sql).startswith("Error:") and not Path("made.db").exists()


@pytest.mark.parametrize(("label", "total"), [("sheet Stock", "8400"), ("sheet 1", "8.4")], ids=["workbook", "bank"])
def test_only_in_an_exported_text_does_one_column_decide_anothers_decimal_mark(label, total):
    sheet = File("t.xls", (Page('Count,Size\n"3,600","1,5"\n"4,800","2,5"', label),))
    assert tables.Tables([sheet]).query("SELECT sum(count) AS n FROM t", threading.Event()) == f"n\n{total}"


def test_time_memory_and_rows_are_bounded(monkeypatch):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
    assert query(SALES, endless + "SELECT i FROM n").split("\n")[100:] == [
        "100",
        "[Only the first 100 rows. Use WHERE, GROUP BY or count().]",
    ]
    monkeypatch.setattr(tables, "MAX_MEMORY", 2**24)
    assert "too much memory" in query(SALES, endless + "SELECT hex(randomblob(999)) FROM n ORDER BY 1")
    monkeypatch.setattr(tables, "MAX_SECONDS", 0)
    assert "more than 0 seconds" in query(SALES, endless + "SELECT count(*) FROM n")


@pytest.mark.parametrize("seed", range(3))
def test_a_mean_is_of_the_stored_numbers_also_after_the_conversation_is_reopened(scripted, seed):
    rng = random.Random(seed)
    prices = [Decimal(rng.randrange(-(10**7), 10**7)) / 1000 for _ in range(8)]

    def fill(book, sheet):
        sheet.merge_range("A1:B1", "Sales report")
        sheet.write_row("A3", ["Item", "Price"])
        sheet.write_column("A4", [*"abcdefgh", "Total"])
        sheet.write_column("B4", map(float, [*prices, sum(prices)]), book.add_format({"num_format": "$#,##0;($#,##0)"}))

    Path("sales.xlsx").write_bytes(xlsx(fill))
    scripted.replies = ["Noted.", call("query_tables", sql="SELECT avg(price) AS mean FROM sales"), "Done."]
    assert run("--generate", "Keep this.", "-f", "sales.xlsx", "--save", "--temp", 0).status == 0
    Path("sales.xlsx").unlink()
    assert run("--generate", "The mean?", "--resume", "--tool", "tables").out == "Done.\n"
    result = scripted.asked[-1][0].rpartition("mean\n")[2]
    assert Decimal(result.split("\n")[0]) == statistics.mean(prices)
