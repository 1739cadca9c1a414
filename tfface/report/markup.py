"""The parts of a self-contained HTML page. It is built as a tree, so a string is always text and never markup."""

import base64
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element, tostring

Content: TypeAlias = Element | str

# The browser itself then refuses scripts, and anything that is not in the file.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: only light; print-color-adjust: exact }
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; max-width: 1080px; margin: 0 auto; padding: 24px 16px;
  overflow-wrap: anywhere }
h1 { font-size: 1.7em; margin: 0 }
h2 { font-size: 1.25em; margin: 1.8em 0 .5em; padding-top: .8em; border-top: 1px solid #d5d9df }
h3 { font-size: 1em; margin: 1.5em 0 .3em }
p { margin: .5em 0; max-width: 78ch }
.note, small { color: #59626e; font-weight: 400 }
.note { font-size: .9em }
.banner { background: #fff4d6; border-left: 4px solid #e69f00; padding: 8px 12px; max-width: none; margin: .8em 0 }
.better { color: #00704f } .worse { color: #b3261e }
li { margin: .3em 0 }
code { white-space: nowrap }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; min-width: min(100%, 720px);
  overflow-wrap: normal }
th, td { text-align: right; vertical-align: top; padding: 6px 0 6px 18px; border-bottom: 1px solid #e3e6ea }
th { font-weight: 600 }
thead th { vertical-align: bottom; min-width: 5em; overflow-wrap: anywhere; border-color: #8b939e; font-size: .9em }
tr > :first-child { text-align: left; padding-left: 0; min-width: 5.5em; overflow-wrap: anywhere }
td small, th small { display: block; font-size: .85em }
.key { display: inline-block; width: .75em; height: .75em; border-radius: 3px; margin-right: .4em }
.legend { display: flex; flex-wrap: wrap; gap: 0 1.4em; max-width: none }
.panels { display: grid; gap: 16px 40px; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)) }
.panels.small { column-gap: 16px; grid-template-columns: repeat(auto-fill, minmax(min(300px, 100%), 1fr)) }
figure { margin: 8px 0 0; break-inside: avoid }
figcaption { font-weight: 600; font-size: .9em }
img { display: block; width: 100% }
.track { display: block; position: relative; height: 12px; width: min(100%, 220px); margin: 2px 0 0 auto;
  background: #f0f2f4 }
.track span { position: absolute; top: 5px; height: 2px; background: #444b55 }
.track .dot { top: 2px; width: 8px; height: 8px; margin-left: -4px; border-radius: 50% }
@media (max-width: 560px) { table { font-size: .87em } th, td { padding-left: 10px } }
"""


def tag(name: str, *contents: Content, css: str = "", **attributes: str) -> Element:
    """`css` is the class."""
    element = Element(name, attributes | ({"class": css} if css else {}))
    for content in contents:
        if not isinstance(content, str):
            element.append(content)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + content
        else:
            element.text = (element.text or "") + content
    return element


def note(text: str) -> Element:
    return tag("p", text, css="note")


def keyed(name: str, colour: str) -> Element:
    """A name after a patch of its colour."""
    return tag("span", tag("span", css="key", style=f"background: {colour}"), name)


def legend(entries: Iterable[tuple[str, str]]) -> Element:
    return tag("p", *(keyed(name, colour) for name, colour in entries), css="legend")


def table(header: Sequence[Content], rows: Iterable[Sequence[Content]]) -> Element:
    """Each row's first cell is its heading."""
    head = tag("tr", *(tag("th", cell, scope="col") for cell in header))
    body = [tag("tr", tag("th", first, scope="row"), *(tag("td", cell) for cell in rest)) for first, *rest in rows]
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), css="scroll")


def figure(caption: str, picture: bytes, kind: str = "svg+xml") -> Element:
    source = f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
    return tag("figure", tag("figcaption", caption), tag("img", src=source, alt=caption))


def panels(figures: Iterable[Element], *, small: bool = False) -> Element:
    """Figures side by side, or one under another on a narrow screen."""
    return tag("div", *figures, css="panels small" if small else "panels")


def document(title: str, body: Iterable[Element]) -> bytes:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", _STYLE),
    )
    page = tostring(tag("html", head, tag("body", *body), lang="en"), "unicode", method="html")
    # A file's name need not be valid Unicode.
    return f"<!DOCTYPE html>\n{page}\n".encode(errors="replace")
