"""Six public listening tests, and a metric's agreement with each. docs/listeners.md gives their sources."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from earmetrics import read_ratings

# Each one's folder, and the column within whose groups the listeners compared.
TESTS = {
    "codec": ("codec-mushra", None),
    "generative": ("listeners/separation-generative", None),
    "sisec": ("listeners/separation-sisec", "references"),
    "timbre": ("listeners/timbre", "systems"),
    "tts": ("listeners/tts", None),
    "imitation": ("listeners/vocal-imitation", None),
}
RESAMPLES = 1000


def spearman(values, ratings):
    """Over the pairs that have a value. A metric that cannot tell them apart gets 0."""
    scored = np.isfinite(values)
    if len(np.unique(values[scored])) < 2:
        return 0.0 if scored.any() else np.nan
    return np.corrcoef(rankdata(values[scored]), rankdata(ratings[scored]))[0, 1]


class ListeningTest(NamedTuple):
    generated: list
    references: list
    ratings: np.ndarray
    units: list
    """The rows of each reference, or of each group that was rated apart."""
    is_grouped: bool

    def agreement(self, values):
        """Spearman's correlation over all pairs, or its mean over the groups."""
        if self.is_grouped:
            return np.nanmean([spearman(values[rows], self.ratings[rows]) for rows in self.units])
        return spearman(values, self.ratings)

    def resampled(self, values):
        """The agreement on seeded resamples of whole units, which are the same for every metric."""
        draws = np.random.default_rng(len(values)).integers(len(self.units), size=(RESAMPLES, len(self.units)))
        if self.is_grouped:
            return np.nanmean(np.array([spearman(values[rows], self.ratings[rows]) for rows in self.units])[draws], 1)
        samples = (np.concatenate([self.units[k] for k in draw]) for draw in draws)
        return np.array([spearman(values[rows], self.ratings[rows]) for rows in samples])


def read_test(data, name):
    folder, within = TESTS[name]
    table = read_ratings(data / folder / "ratings.csv")
    labels = np.array(list(map(str, getattr(table, within or "references"))))
    units = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return ListeningTest(table.generated, table.references, np.array(table.values), units, within is not None)
