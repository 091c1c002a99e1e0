import pytest

from regx._report.table import Table, Tables

TABLE = Table(
    ("Term", "Estimate"),
    [("a_b", "-1.5"), ("[x] & <y>", "2e-05"), ("n", "30")],
    "Cost in $",
    ["1. 5% | all"],
    rules=[2],
)


def test_text():
    assert repr(TABLE).splitlines() == [
        "Cost in $",
        "",
        "Term       Estimate",
        "a_b            -1.5",
        "[x] & <y>     2e-05",
        "-------------------",
        "n                30",
        "",
        "1. 5% | all",
    ]


def test_wide_characters_take_two_columns():
    assert repr(Table(("Term", "b"), [("价格", "1"), ("e\u0301", "2")])).splitlines() == [
        "Term  b",
        "价格  1",
        "e\u0301     2",
    ]


def test_markdown():
    assert TABLE.to_markdown().splitlines() == [
        r"**Cost in \$**",
        "",
        r"| Term                  | Estimate |",
        r"| :-------------------- | -------: |",
        r"| a\_b                  |     -1.5 |",
        r"| \[x\] &amp; &lt;y&gt; |    2e-05 |",
        r"| n                     |       30 |",
        "",
        r"1\. 5% \| all",
    ]


def test_latex():
    assert [" ".join(line.split()) for line in TABLE.to_latex().splitlines()] == [
        r"\textbf{Cost in \$}",
        "",
        r"\begin{tabular}{lr}",
        r"\hline",
        r"Term & Estimate \\",
        r"\hline",
        r"a\_b & $-$1.5 \\",
        r"{[}x{]} \& \textless{}y\textgreater{} & 2e-05 \\",
        r"\hline",
        r"n & 30 \\",
        r"\hline",
        r"\end{tabular}",
        "",
        r"{\footnotesize 1. 5\% \textbar{} all}",
    ]


@pytest.mark.parametrize(
    ("name", "markdown", "latex"),
    [
        (r"\input{f}", r"\\input{f}", r"\textbackslash{}input\{f\}"),
        ("I(x^2)~#", r"I(x\^2)\~\#", r"I(x\textasciicircum{}2)\textasciitilde{}\#"),
        ("*a*|`b`", r"\*a\*\|\`b\`", r"{*}a{*}\textbar{}\textasciigrave{}b\textasciigrave{}"),
        ("β₁ ≥ 5", "β₁ ≥ 5", r"$\beta$$_1$ $\geq$ 5"),
        ("a--b\nc", r"a--b\\nc", r"a-{}-b\textbackslash{}nc"),
    ],
)
def test_a_name_stays_text_in_every_place(name, markdown, latex):
    tables = Tables([Table((name,), [(name,)], name, [name])] * 2)
    assert tables.to_markdown().count(markdown) == 8
    assert tables.to_latex().count(latex) == 8
