"""Rendering of tables as Markdown, LaTeX and HTML. All user-supplied text is escaped."""

import base64
import html
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import TYPE_CHECKING

from tabulate import tabulate

from mfbench.reporting.formatting import ReportTable

if TYPE_CHECKING:
    from mfbench.reporting.plots import RenderedPlot

_MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?=[# ])")
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # At the start of a row, LaTeX would parse these as arguments of the preceding \\.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "∞": r"$\infty$",
    "²": "$^2$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "\N{EN DASH}": "--",
    "\N{EM DASH}": "---",
    "\N{GREEK SMALL LETTER LAMDA}": r"$\lambda$",
    "\N{GREEK SMALL LETTER OMICRON}": "o",
    "ß": r"{\ss}",
}
# Combining accents that every TeX engine can typeset.
_LATEX_SUPPORTED_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
_SIGNIFICANCE_SYMBOLS = {"better": "↑", "worse": "↓"}
_LATEX_PREAMBLE = r"""% Made by mfbench. Needs \usepackage{booktabs}.
% With graphicx, a wide table shrinks to fit.
\ifdefined\resizebox
  \providecommand{\fitwidth}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}
\fi
\providecommand{\fitwidth}[1]{#1}"""


def render_markdown(tables: list[ReportTable]) -> str:
    """Render each table as a bold title, a GitHub-style table and a list of notes."""
    blocks = []
    for table in tables:
        blocks.append(f"**{_escape_markdown(table.title)}**")
        if table.header:
            header = list(map(_escape_markdown, table.header))
            rows = [list(map(_escape_markdown, row)) for row in table.rows]
            blocks.append(tabulate(rows, header, "github", disable_numparse=True))
        notes = table.notes + table.hardware_notes
        if notes:
            blocks.append("\n".join(f"- {_escape_markdown(note)}" for note in notes))
    return "\n\n".join(blocks) + "\n"


def render_latex(tables: list[ReportTable]) -> str:
    """Render the tables as a LaTeX fragment that requires the booktabs package."""
    lines = [_LATEX_PREAMBLE]
    for table, anchor in zip(tables, _make_anchors(tables), strict=True):
        lines.append("")
        if table.header:
            lines += _render_latex_table(table, anchor)
        else:
            lines += _render_latex_notes(table)
    return "\n".join(lines) + "\n"


def _render_latex_table(table: ReportTable, anchor: str) -> list[str]:
    header = list(map(_escape_latex, table.header))
    rows = _style_cells(table, _escape_latex, r"\textbf{{{}}}")
    header_line, *row_lines = (" & ".join(row) + r" \\" for row in (header, *rows))
    caption = _escape_latex(" ".join([f"{table.title.rstrip('.')}.", *table.notes]))
    column_alignments = "l" * len(table.header)
    return [
        r"\begin{table*}",
        r"\centering\footnotesize",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{anchor}}}",
        rf"\fitwidth{{\begin{{tabular}}{{{column_alignments}}}",
        r"\toprule",
        header_line,
        r"\midrule",
        *row_lines,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]


def _render_latex_notes(table: ReportTable) -> list[str]:
    # The braces prevent the en-dash ligature in command-line options.
    items = [r"\item " + _escape_latex(note).replace("--", "-{}-") for note in table.notes]
    return [
        rf"\paragraph{{{_escape_latex(table.title)}}}",
        r"\begin{itemize}\raggedright",
        *items,
        r"\end{itemize}",
    ]


def render_html(tables: list[ReportTable], plots: Iterable["RenderedPlot"]) -> str:
    """Render a self-contained HTML page, with the PNG `plots` embedded after the first table."""
    sections = [
        (anchor, html.escape(table.title), _render_html_table(table))
        for table, anchor in zip(tables, _make_anchors(tables), strict=True)
    ]
    for i, plot in enumerate(plots, 1):
        title = html.escape(plot.title)
        encoded_image = base64.b64encode(plot.image).decode()
        image_element = f'<img alt="{title}" src="data:image/png;base64,{encoded_image}">'
        sections.insert(i, (f"plot-{i}", title, image_element))
    links = "\n".join(f'<li><a href="#{anchor}">{title}</a></li>' for anchor, title, _ in sections)
    body = "\n".join(
        f'<h2 id="{anchor}">{title}</h2>\n{content}' for anchor, title, content in sections
    )
    template = (files(__package__) / "page.html").read_text("utf-8")
    return template.replace("<main></main>", f"<nav><ol>{links}</ol></nav>\n<main>{body}</main>")


def _render_html_table(table: ReportTable) -> str:
    notes = "".join(f"<li>{html.escape(note)}</li>" for note in table.notes + table.hardware_notes)
    if not table.header:
        return f"<ul>{notes}</ul>"
    header = "".join(f"<th><button>{html.escape(text)}</button></th>" for text in table.header)
    body = "".join(
        "<tr>" + "".join(f"<td>{text}</td>" for text in row) + "</tr>\n"
        for row in _style_cells(table, html.escape, "<b>{}</b>")
    )
    return (
        f"<div><table><thead><tr>{header}</tr></thead>\n<tbody>{body}</tbody></table></div>"
        f"<ul>{notes}</ul>"
    )


def _style_cells(
    table: ReportTable, escape_text: Callable[[str], str], bold_template: str
) -> list[list[str]]:
    """Return the escaped rows, with the best scores in bold and significance symbols appended."""

    def style_cell(position: tuple[int, int], text: str) -> str:
        styled_text = escape_text(text)
        if position in table.best_cells:
            styled_text = bold_template.format(styled_text)
        if position in table.significance_marks:
            styled_text += escape_text(_SIGNIFICANCE_SYMBOLS[table.significance_marks[position]])
        return styled_text

    return [
        [style_cell((i, j), text) for j, text in enumerate(row)] for i, row in enumerate(table.rows)
    ]


def _make_anchors(tables: list[ReportTable]) -> list[str]:
    """Return a unique anchor for each table: its name, with a counter if the name repeats."""
    name_counts: Counter[str] = Counter()
    anchors = []
    for table in tables:
        name_counts[table.name] += 1
        occurrence = name_counts[table.name]
        anchors.append(table.name if occurrence == 1 else f"{table.name}-{occurrence}")
    return anchors


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", _replace_unprintable(text))


def _escape_latex(text: str) -> str:
    normalized_text = unicodedata.normalize("NFC", _replace_unprintable(text))
    return "".join(map(_escape_latex_character, normalized_text))


def _escape_latex_character(character: str) -> str:
    """Return LaTeX source for `character`, or its code point if pdfLaTeX cannot typeset it."""
    if character in _LATEX_ESCAPES or character.isascii():
        return _LATEX_ESCAPES.get(character, character)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    has_supported_accent = len(accents) == 1 and accents[0] in _LATEX_SUPPORTED_ACCENTS
    if letter.isascii() and has_supported_accent and character < "\u0180":
        return character
    greek_match = re.fullmatch(r"GREEK SMALL LETTER (\w+)", unicodedata.name(character, ""))
    if greek_match and "\u03b1" <= character <= "\u03c9":
        return f"$\\{greek_match[1].lower()}$"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
