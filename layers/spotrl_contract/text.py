"""How figures and names are written, by nodes and by the client alike."""


def figure(value: float) -> str:
    """With four digits or so, in whatever units."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def cell(text: str) -> str:
    """So that a spreadsheet does not take it for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
