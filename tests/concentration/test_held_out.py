import warnings

import numpy as np
import pytest
import torch
from cases import integers
from concentration_sizes import planted
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from earmetrics import TokenConcentration
from earmetrics.concentration import held_out
from earmetrics.functional import token_concentration


def summarise(tokens, labels, **options):
    metric = TokenConcentration(evidence="held-out", **options)
    metric.update(tokens, labels)
    return metric.summary()


def test_evidence_is_the_covariance_of_shaps_values_with_the_class(monkeypatch):
    import shap

    monkeypatch.setattr(held_out, "_VALUES_AT_ONCE", 100)
    summary = summarise(*planted(93, 6, 5, 2, 0.6, classes=3), top_k=2)
    tokens, labels = summary.tokens.numpy(), summary.labels.numpy()
    originals = (tokens[:, None] == tokens).all(2).argmax(1)
    assert summary.duplicates == 93 - len(np.unique(tokens, axis=0)) > 0
    features, folds = (
        OneHotEncoder(sparse_output=False).fit_transform(tokens),
        held_out.assign_folds(labels, originals, 0),
    )
    expected = np.zeros((6, 3))
    for fold, k in np.ndindex(5, 3):
        seen, unseen = folds != fold, folds == fold
        model = LogisticRegression(tol=1e-10, max_iter=999).fit(features[seen], labels[seen] == k)
        values = shap.LinearExplainer(model, features[seen]).shap_values(features[unseen]).reshape(-1, 6, 5).sum(2)
        expected[:, k] += unseen.mean() * np.cov(values.T, labels[unseen] == k, bias=True)[-1, :-1]
    np.testing.assert_allclose(summary.per_class, expected, atol=1e-5)
    np.testing.assert_allclose(summary.grid[0], expected.sum(1) / expected.sum(), atol=1e-5)
    assert summary.concentration == pytest.approx(expected[:2].sum() / expected.sum(), abs=1e-5)


def test_the_share_is_the_same_at_any_size_and_the_papers_is_not():
    sizes = [(120, 16), (120, 1024), (1200, 16), (1200, 1024)]
    summaries = [summarise(*planted(clips, 128, codes, 8, 0.8, classes=2), top_k=8) for clips, codes in sizes]
    assert [summary.concentration for summary in summaries] == pytest.approx([1] * 4, abs=0.04)
    assert np.ptp([summary.paper.concentration for summary in summaries]) > 0.2


def test_luck_does_not_make_equal_positions_look_concentrated():
    summaries = [summarise(*planted(100, 32, 16, 32, 0.2, classes=2, seed=seed), top_k=8) for seed in range(10)]
    in_hindsight = np.mean([summary.grid.topk(8).values.sum() for summary in summaries])
    assert np.mean([summary.concentration for summary in summaries]) < 0.36 < 0.4 < in_hindsight
    assert sum(summary.interval[0] < 0.25 < summary.interval[1] for summary in summaries) >= 9


def test_the_interval_covers_a_tie_among_informative_positions():
    summaries = [summarise(*planted(120, 48, 256, 24, 0.3, classes=2, seed=seed), top_k=6) for seed in range(8)]
    assert sum(summary.interval[0] < 0.25 < summary.interval[1] < 0.5 for summary in summaries) >= 7


def test_the_interval_narrows_with_more_clips():
    small, large = (summarise(*planted(clips, 16, 8, 4, 0.5, classes=2), top_k=2) for clips in (100, 2500))
    assert large.interval == pytest.approx((0.5, 0.5), abs=0.06)
    assert np.ptp(small.interval) > 3 * np.ptp(large.interval)


def test_noise_has_no_evidence_and_no_share():
    summaries = [summarise(*planted(60, 12, 6, 0, 0, classes=2, seed=seed), top_k=2) for seed in range(30)]
    totals = np.array([summary.per_class.sum() for summary in summaries])
    assert abs(totals.mean()) < 3 * totals.std() / np.sqrt(30)
    assert np.isnan([summary.concentration for summary in summaries]).sum() >= 29


def test_copies_of_noise_are_no_evidence():
    noises = (planted(60, 12, 50, 0, 0, classes=2, seed=seed) for seed in range(10))
    summaries = [summarise(np.tile(tokens, (5, 1)), np.tile(labels, 5), top_k=2) for tokens, labels in noises]
    assert np.isnan([summary.concentration for summary in summaries]).sum() >= 9
    assert np.mean([summary.accuracy for summary in summaries]) == pytest.approx(0.5, abs=0.12)
    assert summaries[0].duplicates == 240


def test_copies_keep_a_real_share_and_do_not_narrow_its_interval():
    tokens, labels = planted(200, 16, 64, 4, 0.6, classes=2)
    once, copied = (summarise(np.tile(tokens, (n, 1)), np.tile(labels, n), top_k=2) for n in (1, 9))
    assert copied.interval[0] < 0.5 < copied.interval[1]
    assert np.ptp(copied.interval) == pytest.approx(np.ptp(once.interval), rel=0.3)


def test_shuffles_give_copies_one_label():
    fitted = []

    class Watched(LogisticRegression):
        def fit(self, features, labels):
            fitted.append(np.column_stack([features, labels]))
            return super().fit(features, labels)

    tokens, labels = planted(30, 12, 4, 0, 0, classes=2)
    metric = TokenConcentration(top_k=3, classifier=Watched())
    metric.update(np.tile(tokens, (4, 1)), np.tile(labels, 4))
    metric.summary(permutations=3)
    assert [len(np.unique(rows, axis=0)) for rows in fitted[-3:]] == [30] * 3
    assert len({rows[:, -1].tobytes() for rows in (fitted[0], *fitted[-3:])}) == 4


def test_a_class_whose_clips_copy_another_class_is_only_trained_on():
    tokens, labels = planted(60, 8, 64, 2, 0.9, classes=2)
    summary = summarise(np.concatenate([tokens, tokens[[0, 0]]]), [*labels, 2, 2], top_k=2)
    assert (summary.duplicates, summary.per_class[:, 2].abs().max()) == (2, 0)
    assert summary.concentration > 0.9


@pytest.mark.parametrize("clips", [2, 4, 60])
def test_the_result_where_nothing_is_learnt(clips):
    tokens, labels = integers(50, clips, 12, seed=0), torch.arange(clips) % 2
    with pytest.warns(UserWarning, match="learnt nothing"):
        assert token_concentration(tokens, labels, top_k=2, evidence="held-out").isnan()
    with pytest.warns(UserWarning, match="learnt nothing"):
        assert TokenConcentration(top_k=2, evidence="held-out")(tokens, labels).isnan()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        summary = summarise(tokens, labels, top_k=2)
        for plot in (summary.plot, summary.plot_classes, summary.plot_grid):
            plot()[0].canvas.draw()
    assert np.isnan([summary.concentration, summary.area, *summary.interval, *summary.grid.flatten()]).all()
    assert summary.paper.concentration > 1 / 12
    assert summary.plot_grid()[1].texts[0].get_text() == "Nothing learnt"


@pytest.mark.parametrize("encoding", ["onehot", "ordinal"])
def test_every_interface_and_order_gives_the_same_shares(encoding):
    tokens, labels = planted(90, 10, 8, 3, 0.9, classes=3)
    options = {"top_k": 2, "encoding": encoding, "seed": 3}
    metric = TokenConcentration(**options)
    metric.update(tokens[::-1], labels[::-1])
    default, chosen = metric.summary(), summarise(tokens, labels, **options)
    assert repr((default.paper, default.held_out)) == repr((chosen.paper, chosen.held_out))
    assert default.concentration == default.paper.concentration == pytest.approx(metric.compute())
    assert token_concentration(tokens, labels, evidence="held-out", **options) == pytest.approx(chosen.concentration)
    assert summarise(tokens, labels, **options | {"seed": 4}).concentration != chosen.concentration
