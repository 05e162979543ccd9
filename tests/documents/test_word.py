"""Word's XML, written as ECMA-376 describes it, against what Word shows for it."""

import pytest

from llmchat.core.documents.word.text import Document
from tests.documents.samples import docx, paragraph, run


def text(body, **parts):
    return Document(docx(body, **parts)).text()


def val(name, value):
    return f'<w:{name} w:val="{value}"/>'


@pytest.mark.parametrize(
    ("inside", "shown"),
    [
        (run("Fig. ") + f'<w:fldSimple w:instr="SEQ Figure">{run("3")}</w:fldSimple>', "Fig. 3"),
        ("<w:r><w:instrText>DATE</w:instrText></w:r>" + run("1 May"), "1 May"),
        (f"<w:del>{run('old')}</w:del><w:moveFrom>{run('old')}</w:moveFrom><w:ins>{run('new')}</w:ins>", "new"),
        (run("a ", "<w:b/>") + "<w:proofErr/>" + run("b ", "<w:b/>") + run("c", val("b", 0)), "**a b** c"),
        (run("10") + run("3", val("vertAlign", "superscript")) + run("x", "<w:vanish/>"), "10^3"),
        (run("a") + '<w:r><w:br w:type="page"/></w:r>' + run("b"), "a\nb"),
        ('<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>' + run("g"), "μg"),
        ("<w:r><w:fldChar><w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData></w:fldChar></w:r>", "☒"),
        (f"<w:r><w:ruby><w:rt>{run('とうきょう')}</w:rt><w:rubyBase>{run('東京')}</w:rubyBase></w:ruby></w:r>", "東京"),
        (
            f"<mc:AlternateContent><mc:Choice>{run('box')}</mc:Choice><mc:Fallback>{run('box')}</mc:Fallback>"
            "</mc:AlternateContent>",
            "box",
        ),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_paragraph(inside, shown):
    assert text(f"<w:p>{inside}</w:p>") == shown


def test_headers_notes_and_comments():
    references = '<w:r><w:footnoteReference w:id="7"/><w:commentReference w:id="7"/></w:r>'
    assert text(
        f"<w:p>{run('Pay 5')}{references}</w:p>",
        header=paragraph("Acme, draft"),
        footer=paragraph("- 2 -"),
        footnotes=f'<w:footnote w:id="7">{paragraph("In euros.")}</w:footnote>',
        comments=f'<w:comment w:id="7" w:author="Ana">{paragraph("Too low")}</w:comment>',
    ) == ("[header: Acme, draft]\n\nPay 5[^1] [comment by Ana: Too low]\n\n[^1]: In euros.")


def test_merged_cells_keep_their_columns():
    def row(*cells):
        return (
            "<w:tr>" + "".join(f"<w:tc><w:tcPr>{look}</w:tcPr>{paragraph(t)}</w:tc>" for t, look in cells) + "</w:tr>"
        )

    rows = row(("a", val("gridSpan", 2)), ("b", "")) + row(("", "<w:vMerge/>"), ("2*3_4", ""), ("5", ""))
    assert text(f"<w:tbl>{rows}</w:tbl>") == "| a |  | b |\n| --- | --- | --- |\n| a | 2*3_4 | 5 |"


def test_clauses_have_the_numbers_that_word_counts():
    shapes = [("upperRoman", "Article %1"), ("lowerLetter", "%1(%2)"), ("bullet", "o")]
    levels = "".join(
        f'<w:lvl w:ilvl="{level}">{val("start", 1)}{val("numFmt", style)}{val("lvlText", pattern)}</w:lvl>'
        for level, (style, pattern) in enumerate(shapes)
    )
    restart = f'<w:lvlOverride w:ilvl="0">{val("startOverride", 9)}</w:lvlOverride>'
    numbering = f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
    numbering += f'<w:num w:numId="1">{val("abstractNumId", 0)}</w:num>'
    numbering += f'<w:num w:numId="2">{val("abstractNumId", 0)}{restart}</w:num>'
    look = f"{val('name', 'heading 2')}<w:pPr><w:numPr>{val('numId', 1)}</w:numPr></w:pPr>"

    def item(number, level):
        return f"<w:p><w:pPr><w:numPr>{val('ilvl', level)}{val('numId', number)}</w:numPr></w:pPr>{run('x')}</w:p>"

    body = [paragraph("x", "Titre2"), item(1, 1), paragraph("x"), item(1, 1), item(1, 2), item(1, 0), item(1, 1)]
    body += [item(2, 0), item(2, 0), item(0, 0)]
    found = text("".join(body), numbering=numbering, styles=f'<w:style w:styleId="Titre2">{look}</w:style>')
    labels = [
        "## Article I ",
        "  I(a) ",
        "",
        "  I(b) ",
        "    - ",
        "Article II ",
        "  II(a) ",
        "Article IX ",
        "Article X ",
    ]
    assert found.split("\n\n") == [f"{label}x" for label in [*labels, ""]]


def maths(name, properties="", **children):
    inside = "".join(
        f"<m:{child}>{xml if xml.startswith('<') else f'<m:r><m:t>{xml}</m:t></m:r>'}</m:{child}>"
        for child, xml in children.items()
    )
    return f"<m:{name}><m:{name}Pr>{properties}</m:{name}Pr>{inside}</m:{name}>"


@pytest.mark.parametrize(
    ("equation", "latex"),
    [
        (maths("f", num="a+b", den=maths("rad", deg="", e="c")), r"\frac{a+b}{\sqrt{c}}"),
        (maths("sSup", e=maths("d", e="x-1"), sup="2"), "{(x-1)}^{2}"),
        (maths("nary", '<m:chr m:val="∑"/>', sub="i=1", sup="", e="i"), "∑_{i=1} i"),
        (maths("d", '<m:begChr m:val="{"/><m:endChr m:val=""/>', e=maths("acc", e="y")), r"\{\hat{y}"),
    ],
    ids=range(4),
)
def test_equations(equation, latex):
    assert text(f"<w:p><m:oMath>{equation}</m:oMath></w:p>") == f"${latex}$"


def test_a_chart_gives_its_values():
    series = "<ser><tx><v>Sales</v></tx><cat><v>May</v><v>June</v></cat><val><v>5</v><v>8</v></val></ser>"
    found = text('<w:p><chart r:id="chart"/></w:p>', chart=f"<title><t>2026</t></title>{series}")
    assert found == "[chart: 2026]\n\n|  | May | June |\n| --- | --- | --- |\n| Sales | 5 | 8 |"


@pytest.mark.parametrize(
    ("style", "labels"),
    [
        ("chineseCounting", {2: "二", 10: "十", 11: "十一", 20: "二十", 21: "二十一"}),
        ("chineseCountingThousand", {1: "一", 12: "十二", 101: "一百〇一", 110: "一百一十", 1010: "一千〇一十"}),
        ("chineseLegalSimplified", {2: "贰", 12: "壹拾贰"}),
        ("japaneseCounting", {10: "十", 101: "百一", 234: "二百三十四"}),
        ("ideographDigital", {10: "一〇"}),
        ("ideographTraditional", {3: "丙", 11: "11"}),
        ("decimalEnclosedCircle", {1: "①", 20: "⑳", 21: "21"}),
        ("decimalFullWidth", {12: "１２"}),
        ("aiueoFullWidth", {6: "カ"}),
        ("irohaFullWidth", {3: "ハ"}),
        ("ganada", {3: "다"}),
        ("russianLower", {3: "в", 10: "к"}),
        ("hebrew1", {2: "ב", 11: "יא", 15: "טו"}),
        ("arabicAbjad", {3: "ج"}),
        ("thaiNumbers", {10: "๑๐"}),
        ("ordinal", {1: "1st", 2: "2nd", 11: "11th", 23: "23rd"}),
        ("cardinalText", {1: "One", 42: "Forty-two", 100: "One hundred"}),
        ("ordinalText", {1: "First", 12: "Twelfth", 20: "Twentieth", 24: "Twenty-fourth"}),
        ("chicago", {2: "†", 5: "**"}),
        ('custom" w:format="001, 002, 003, ...', {7: "007"}),
    ],
)
def test_a_clause_has_words_own_label_in_each_numbering_style(style, labels):
    for count, label in labels.items():
        level = f'<w:lvl w:ilvl="0">{val("start", count)}{val("numFmt", style)}{val("lvlText", "第%1条")}</w:lvl>'
        lists = f'<w:abstractNum w:abstractNumId="0">{level}</w:abstractNum>'
        lists += f'<w:num w:numId="1">{val("abstractNumId", 0)}</w:num>'
        clause = f"<w:p><w:pPr><w:numPr>{val('numId', 1)}</w:numPr></w:pPr>{run('x')}</w:p>"
        assert text(clause, numbering=lists) == f"第{label}条 x"


def test_text_is_struck_or_raised_by_its_style_too():
    looks = {"Old": "<w:strike/>", "Power": val("vertAlign", "superscript")}
    styles = "".join(f'<w:style w:styleId="{id}"><w:rPr>{look}</w:rPr></w:style>' for id, look in looks.items())
    body = f"{paragraph('90', 'Old')}<w:p>{run('10')}{run('6', val('rStyle', 'Power'))}</w:p>"
    assert text(body, styles=styles) == "~~90~~\n\n10^6"


def test_a_clause_of_a_german_document_is_not_numbered_in_english_words():
    level = f'<w:lvl w:ilvl="0">{val("start", 2)}{val("numFmt", "ordinalText")}{val("lvlText", "Teil %1")}</w:lvl>'
    lists = f'<w:abstractNum w:abstractNumId="0">{level}</w:abstractNum>'
    lists += f'<w:num w:numId="1">{val("abstractNumId", 0)}</w:num>'
    styles = f"<w:docDefaults><w:rPrDefault><w:rPr>{val('lang', 'de-DE')}</w:rPr></w:rPrDefault></w:docDefaults>"
    clause = f"<w:p><w:pPr><w:numPr>{val('numId', 1)}</w:numPr></w:pPr>{run('x')}</w:p>"
    assert text(clause, numbering=lists, styles=styles) == "Teil 2 x"
