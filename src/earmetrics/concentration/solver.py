"""The built-in classifier: scikit-learn's logistic regression."""

from typing import Any

import numpy as np


class OneVsRest:
    """A logistic regression for each class: L2 with C = 1, and a free intercept."""

    def fit(self, features: Any, labels: np.ndarray) -> OneVsRest:
        """Labels count from 0 without gaps."""
        from scipy.sparse import issparse
        from sklearn import config_context
        from sklearn.linear_model import LogisticRegression

        basis = _basis(features) if issparse(features) else None
        features = features if basis is None else features @ basis
        # Of two classes, one's regression is the other's with the signs changed.
        targets = [1] if labels.max() == 1 else range(labels.max() + 1)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            fits = [LogisticRegression(tol=1e-6, max_iter=10_000).fit(features, labels == k) for k in targets]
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
