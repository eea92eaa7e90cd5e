"""Puts figures between their markers in the manual and the README.

After a change to the table of large applications, `python -m benchmarks.recording` renews the README.
"""

import re
from pathlib import Path

from benchmarks import excerpts
from benchmarks.headlines import HEADLINES
from benchmarks.sides import CHECKOUT, Failed

PAGE, MISSED = "benchmarks.md", "missed"
_BLOCK = re.compile(r"<!-- measured: ([\w-]+) -->((?:(?!<!--).)*)<!-- end -->", re.DOTALL)


class Manual:
    """The pages in a folder, and the README above it. Nothing is changed on disk before `save()`."""

    def __init__(self, docs: Path):
        self._page = docs / PAGE
        if not self._page.is_file():
            raise Failed(f"{docs} does not hold {PAGE}.")
        paths = [*sorted(docs.glob("*.md")), *docs.resolve().parent.glob("README.md")]
        self.texts = {path: path.read_text("utf-8") for path in paths}
        known = [*excerpts.EXCERPTS, MISSED, *HEADLINES]
        for path, text in self.texts.items():
            if stray := re.search(r"<!--\s*(measured|end)\b.*", _BLOCK.sub("", text)):
                raise Failed(f"{path} has a stray {stray[0]}. Write <!-- measured: NAME --><!-- end -->.")
            for name in _blocks(text).keys() - known:
                raise Failed(f"{path} has a marker for the unknown block {name!r}. Use: {', '.join(known)}.")
        self.places = {name for text in self.texts.values() for name in _blocks(text)}

    def record(self, report, names, order):
        """Fills the places of these blocks. Returns the errors, so that one costs no other block its figures.

        `order` lists every section that can miss a target.
        """
        errors = []
        for name in sorted(self.places & set(names)):
            try:
                if name not in report.blocks:
                    raise Failed("This run has not produced it. Remove its marker, or mend its section.")
                self._fill(name, excerpts.excerpt(name, report.blocks[name]))
            except Failed as error:
                errors.append(f"The block {name!r} is not recorded. {error}")
        recorded = _blocks(self.texts[self._page]).get(MISSED, "")
        self._fill(MISSED, excerpts.missed(report.judged, recorded, order))
        try:
            self.quote_in_readme()
        except Failed as error:
            errors.append(f"The README is not up to date. {error}")
        return errors

    def quote_in_readme(self):
        page = self.texts[self._page]
        for name in sorted(self.places & HEADLINES.keys()):
            try:
                self._fill(name, HEADLINES[name](_blocks(page), page))
            except KeyError as error:
                raise Failed(f"Its block {name!r} needs the block {error} of {PAGE}.") from None

    def _fill(self, name, block):
        def filled(match):
            return f"<!-- measured: {name} -->\n{block}\n<!-- end -->" if match[1] == name else match[0]

        self.texts = {path: _BLOCK.sub(filled, text) for path, text in self.texts.items()}

    def save(self):
        for path, text in self.texts.items():
            if text != path.read_text("utf-8"):
                path.write_text(text, "utf-8")


def _blocks(text):
    return {name: block.strip() for name, block in _BLOCK.findall(text)}


if __name__ == "__main__":
    manual = Manual(CHECKOUT / "docs")
    manual.quote_in_readme()
    manual.save()
