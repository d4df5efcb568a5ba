"""The built-in classifier: scikit-learn's logistic regression, with the solver that suits the data's shape."""

import warnings
from typing import Any

import numpy as np

_NEWTON = {"solver": "newton-cg", "tol": 1e-8}
# The dual is several times faster on wide data. It penalises the intercept, which this scaling makes nearly free:
# a share moves by up to about 5e-4, and by less the wider the data.
_DUAL = {"solver": "liblinear", "dual": True, "intercept_scaling": 10, "random_state": 0}
_DUAL_FROM_CLIPS = 200


class OneVsRest:
    """A logistic regression for each class: L2 with C = 1, and a free intercept.

    Args:
        is_fold: A fold's result has a sampling error far above the dual's, so it takes the dual on narrower data.
    """

    def __init__(self, *, is_fold: bool = False) -> None:
        self.dual_from_columns_per_clip = 4 if is_fold else 15

    def fit(self, features: Any, labels: np.ndarray) -> OneVsRest:
        """Labels count from 0 without gaps."""
        from scipy.sparse import issparse
        from sklearn import config_context
        from sklearn.linear_model import LogisticRegression

        clips, columns = features.shape
        is_wide = clips >= _DUAL_FROM_CLIPS and columns >= self.dual_from_columns_per_clip * clips
        basis = _basis(features) if issparse(features) else None
        features = features if basis is None else features @ basis
        # Of two classes, one's regression is the other's with the signs changed.
        targets = [1] if labels.max() == 1 else range(labels.max() + 1)
        with warnings.catch_warnings(), config_context(assume_finite=True, skip_parameter_validation=True):
            warnings.filterwarnings("ignore", "(?i).*line search")  # It stops there once rounding is all that is left.
            fits = [LogisticRegression(**_DUAL if is_wide else _NEWTON).fit(features, labels == k) for k in targets]
        self.coef_ = np.concatenate([fit.coef_ for fit in fits])
        self.coef_ = self.coef_ if basis is None else self.coef_ @ basis.T
        self.intercept_ = np.concatenate([fit.intercept_ for fit in fits])
        if len(fits) == 1:
            self.coef_, self.intercept_ = (np.concatenate([-part, part]) for part in (self.coef_, self.intercept_))
        return self

    def predict(self, features: Any) -> np.ndarray:
        return (features @ self.coef_.T + self.intercept_).argmax(1)


def _basis(one_hot: Any) -> Any:
    """Orthonormal (columns, fewer) directions among which the solution lies.

    The codes that only one clip has all get the same weight, so they can share a column. With a large vocabulary that
    is most of them.
    """
    from scipy.sparse import csr_matrix

    clips, columns = one_hot.shape
    counts = np.bincount(one_hot.indices, minlength=columns)
    shared, lone = np.flatnonzero(counts > 1), np.flatnonzero(counts == 1)
    owners = (one_hot.T @ np.arange(clips))[lone].astype(int)
    scales = np.concatenate([np.ones(len(shared)), np.bincount(owners)[owners] ** -0.5])
    places = np.concatenate([shared, lone]), np.concatenate([np.arange(len(shared)), len(shared) + owners])
    return csr_matrix((scales, places), (columns, len(shared) + clips))
