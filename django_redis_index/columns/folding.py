"""One spelling for all the texts that a collation of MySQL's or MariaDB's finds equal.

Such a collation gives a text a row of weights, and texts are equal if their weights are. The folded spelling
has one fixed letter for each weight. A text with a weight that no known letter has keeps its own spelling, so
it never meets a folded one. This is part of the stored format.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

#: What `Folding.weighed()` takes. The server has no weights for a text that is too long.
WEIGHED_SQL = "CONCAT(COALESCE(HEX(WEIGHT_STRING(%(expressions)s)), '?'), ' ', %(expressions)s)"


@dataclass(frozen=True)
class Folding:
    #: In hex, of characters that weigh the same whatever stands beside them. The first of a weight spells it.
    weights: Mapping[str, str]
    pads: bool  # trailing spaces do not count

    @cached_property
    def _letters(self) -> dict[str, str]:
        width = len(self.weights[" "])
        return {weight: each for each, weight in reversed([*self.weights.items()]) if len(weight) == width}

    @cached_property
    def spellings(self) -> dict[str, str]:
        """Of each known character."""
        spelled = ((each, self._spell(weights)) for each, weights in self.weights.items())
        return {each: spelling for each, spelling in spelled if spelling is not None}

    def _spell(self, weights: str) -> str | None:
        letters, width = self._letters, len(self.weights[" "])
        try:
            return "".join([letters[weights[at : at + width]] for at in range(0, len(weights), width)])
        except KeyError:
            return None

    def _trimmed(self, spelling: str) -> str:
        return spelling.rstrip(" ") if self.pads else spelling

    def fold(self, text: str) -> str:
        """Raises ValueError for a text with a character that is not known."""
        try:
            return self._trimmed("".join(map(self.spellings.__getitem__, text)))
        except KeyError:
            raise ValueError(text) from None

    def weighed(self, selected: str) -> str:
        """Folds any text, by the weights that the server has given it."""
        weights, _, text = selected.partition(" ")
        spelling = self._spell(weights)
        return text if spelling is None else self._trimmed(spelling)
