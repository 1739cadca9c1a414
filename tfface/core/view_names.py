"""The names of views."""

import re
import unicodedata


def as_number(view: str) -> float | None:
    return float(view.replace(",", ".")) if re.fullmatch(r"[-+]?\d+([.,]\d+)?(e[-+]?\d\d?)?", view) else None


def view_name(cell: str) -> str:
    """One name for 30, +30, 030 and 30.0, and for Front and front."""
    cell = unicodedata.normalize("NFKC", cell).lower().replace("\N{MINUS SIGN}", "-")
    number = as_number(cell)
    return cell if number is None else f"{number + 0:.15g}"
