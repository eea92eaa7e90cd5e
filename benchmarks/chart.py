"""The median time of each read and side, as an SVG on a logarithmic scale."""

from html import escape
from math import ceil, floor, log10

from benchmarks.report import duration
from benchmarks.sides import CACHALOT, CACHEOPS, INDEX, ORM

_COLOURS = {INDEX: "#d55e00", CACHEOPS: "#0072b2", CACHALOT: "#56b4e9", ORM: "#777777"}
_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 820, 110, 750, 60, 16


def _text(x, y, words, attributes=""):
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def draw(medians):
    """Dots, not bars: on this scale the length of a bar would mean nothing."""
    powers = [log10(seconds) for sides in medians.values() for seconds in sides.values()]
    low, high = floor(min(powers)), ceil(max(powers))
    bottom = _TOP + len(medians) * (len(_COLOURS) + 2) * _ROW

    def x_of(power):
        return _LEFT + (_RIGHT - _LEFT) * (power - low) / (high - low)

    title = "Median time of a read, on a logarithmic scale. Further left is faster; the caches are warm."
    parts = [
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        _text(12, 22, title),
    ]
    for power in range(low, high + 1):
        x = x_of(power)
        parts.append(f'<path d="M{x:.0f} {_TOP}V{bottom}" stroke="#e2e2e2"/>')
        label = duration(10.0**power).replace(".00", "").replace(".0", "")
        parts += [_text(x, y, label, 'text-anchor="middle" fill="#555"') for y in (_TOP - 8, bottom + 16)]
    y = _TOP
    for work, sides in medians.items():
        y += _ROW
        parts.append(_text(12, y + 2, work, 'font-weight="bold"'))
        for side, colour in _COLOURS.items():
            y, x = y + _ROW, x_of(log10(sides[side]))
            parts.append(_text(24, y + 4, side, f'fill="{colour}"'))
            parts.append(f'<path d="M{_LEFT} {y}H{x:.0f}" stroke="{colour}" stroke-dasharray="1 3"/>')
            parts.append(f'<circle cx="{x:.0f}" cy="{y}" r="5" fill="{colour}"/>')
            parts.append(_text(x + 10, y + 4, duration(sides[side])))
        y += _ROW
    frame = f'viewBox="0 0 {_WIDTH} {bottom + 28}" width="{_WIDTH}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {frame}>', *parts, "</svg>\n"])
