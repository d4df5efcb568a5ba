"""Nine public listening tests, and a metric's agreement with each. docs/listeners.md gives their sources."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from earmetrics import read_ratings

# Each one's table, and the column within whose groups the listeners compared.
TESTS = {
    "codec": ("codec-mushra/ratings.csv", None),
    "generative": ("listeners/separation-generative/ratings.csv", None),
    "sisec": ("listeners/separation-sisec/ratings.csv", "references"),
    "timbre": ("listeners/timbre/ratings.csv", "systems"),
    "tts": ("listeners/tts/ratings.csv", None),
    "imitation": ("listeners/vocal-imitation/ratings.csv", None),
    "binaural-codec": ("listeners/binaural-codec/ratings.csv", None),
    "binaural-quality": ("listeners/binaural-codec/ratings-quality.csv", None),
    "binaural-parametric": ("listeners/binaural-parametric/ratings.csv", None),
}
MONO = [name for name in TESTS if not name.startswith("binaural")]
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
    file, within = TESTS[name]
    table = read_ratings(data / file)
    labels = np.array(list(map(str, getattr(table, within or "references"))))
    units = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return ListeningTest(table.generated, table.references, np.array(table.values), units, within is not None)
