import itertools

import numpy as np
import pytest
import shap
import torch
from cases import integers
from scipy.special import expit
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from earmetrics import TokenConcentration
from earmetrics.checks import NotEnoughDataError
from earmetrics.concentration.attribution import OneHot, OneVsRest, Ordinal
from earmetrics.functional import token_concentration


def planted(clips=240, positions=10, codes=12, classes=3, informative=(2, 7), seed=0):
    tokens, labels = integers(codes, clips, positions, seed=seed), torch.arange(clips) % classes
    for position in informative:
        tokens[:, position] = labels * 3 + integers(4, clips, seed=seed + position)
    return tokens, labels


def summarise(tokens, labels, permutations=0, **options):
    metric = TokenConcentration(**{"top_k": 2, **options})
    metric.update(tokens, labels)
    return metric.summary(permutations=permutations)


def sklearn_features(tokens, encoding):
    """The features, and each column's position."""
    if encoding == "ordinal":
        return StandardScaler().fit_transform(np.asarray(tokens)), np.arange(tokens.shape[1])
    encoder = OneHotEncoder(sparse_output=False).fit(np.asarray(tokens))
    return encoder.transform(np.asarray(tokens)), np.repeat(
        np.arange(tokens.shape[1]), list(map(len, encoder.categories_))
    )


def shap_by_position(model, features, owners):
    values = shap.LinearExplainer(model, shap.maskers.Independent(features, len(features))).shap_values(features)
    return np.stack([values[:, owners == position].sum(1) for position in np.unique(owners)], 1)


@pytest.mark.parametrize("encoding", ["onehot", "ordinal"])
def test_closed_form_shap_matches_the_library(encoding):
    summary = summarise(*planted(), encoding=encoding)
    features, owners = sklearn_features(summary.tokens, encoding)
    design = (OneHot if encoding == "onehot" else Ordinal)(summary.tokens.numpy())
    model = OneVsRest().fit(design.encode(design.cells), summary.labels.numpy())
    expected, explanation = shap_by_position((model.coef_, model.intercept_), features, owners), summary.explanation()
    np.testing.assert_allclose(explanation.values, expected, atol=1e-6, rtol=0)
    np.testing.assert_allclose(summary.per_class, np.abs(expected).mean(0), atol=1e-6, rtol=0)
    outputs = features @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(1), outputs, atol=1e-6, rtol=0)


@pytest.mark.parametrize("encoding", ["onehot", "ordinal"])
@pytest.mark.parametrize(("classes", "codes"), [(2, 12), (4, 12), (3, 200)])
def test_the_pipeline_matches_scikit_learn_and_shap(encoding, classes, codes):
    tokens, labels = planted(classes=classes, codes=codes)
    labels[:50] = 0
    features, owners = sklearn_features(tokens, encoding)
    models = [LogisticRegression(tol=1e-10, max_iter=5000).fit(features, labels.numpy() == k) for k in range(classes)]
    totals = np.sort(sum(np.abs(shap_by_position(model, features, owners)).mean(0) for model in models))
    expected = totals[-3:].sum() / totals.sum()
    assert token_concentration(tokens, labels, top_k=3, encoding=encoding) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("design", [OneHot, Ordinal])
@pytest.mark.parametrize(
    ("clips", "positions", "codes"), [(9000, 128, 64), (5000, 8, 2), (12, 300, 50)], ids=["large", "repeats", "wide"]
)
def test_the_fit_has_no_gradient_left(design, clips, positions, codes):
    tokens, labels = (x.numpy() for x in planted(clips, positions, codes))
    labels[0] = 3
    design = design(tokens)
    features = design.encode(design.cells)
    model = OneVsRest().fit(features, labels)
    errors = expit(features @ model.coef_.T + model.intercept_) - np.eye(4)[labels]
    assert np.abs(features.T @ errors + model.coef_.T).max() < 1e-6 * clips
    assert np.abs(errors.sum(0)).max() < 1e-6 * clips


@pytest.mark.parametrize(("clips", "tolerance"), [(90, 1e-6), (210, 5e-4), (600, 1e-4)])
def test_wide_data_gives_the_share_of_the_plain_solver(clips, tolerance):
    tokens, labels = planted(clips, 64, 4096)
    labels[: clips // 6] = 0
    primal = OneVsRestClassifier(LogisticRegression(solver="newton-cg", tol=1e-10))
    design = OneHot(tokens.numpy())
    weights = np.concatenate([fit.coef_ for fit in primal.fit(design.encode(design.cells), labels).estimators_])
    totals = np.sort(design.linear_importance(weights.T).sum(1))
    expected = totals[-8:].sum() / totals.sum()
    assert token_concentration(tokens, labels, top_k=8) == pytest.approx(expected, abs=tolerance)


def test_planted_positions_are_found():
    summary = summarise(*planted(), permutations=19)
    assert set(summary.per_class.sum(1).argsort()[-2:].tolist()) == {2, 7}
    assert set(summary.top_positions.values()) <= {"3", "8"}
    assert summary.p_value == 0.05
    assert summary.accuracy > 0.85 > summary.majority_accuracy == pytest.approx(1 / 3)
    assert summary.concentration > 0.5 > summary.baseline > 2 / 10


def test_equal_positions_give_the_uniform_line():
    labels = torch.arange(30) % 3
    summary = summarise(labels[:, None].expand(-1, 8), labels)
    assert (summary.concentration, summary.area) == pytest.approx((0.25, 0.5))


def test_unrelated_labels_are_rarely_significant():
    summaries = [summarise(*planted(60, 6, 5, 2, (), seed), permutations=24) for seed in range(50)]
    assert np.mean([summary.p_value < 0.05 for summary in summaries]) <= 0.1
    assert np.mean([summary.accuracy for summary in summaries]) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("seed", range(3))
def test_relabelling_codes_and_classes_and_reordering_clips(seed):
    tokens, labels = planted(seed=seed, codes=30)
    generator = torch.Generator().manual_seed(seed)
    codebook, order = torch.randperm(30, generator=generator) * 1000 - 7, torch.randperm(240, generator=generator)
    before, after = summarise(tokens, labels, 5), summarise(codebook[tokens][order], labels[order] * 50 - 3, 5)
    assert (after.concentration, after.baseline) == pytest.approx((before.concentration, before.baseline), abs=1e-6)
    assert (after.accuracy, after.classes) == (before.accuracy, (-3, 47, 97))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "classifier",
    [
        RandomForestClassifier(10, max_depth=4),
        GradientBoostingClassifier(n_estimators=5),
        BernoulliNB(),
        LogisticRegression(),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_a_users_classifier(classifier, classes):
    tokens, labels = planted(60, 5, classes=classes, informative=(2,))
    state = np.random.get_state()[1].tolist()
    summary = summarise(tokens, labels, classifier=classifier)
    assert set(summary.top_positions.values()) == {"3"}
    assert summary.explanation().shape == (60, 5, classes)
    assert summary.held_out.grid.argmax() == 2
    assert token_concentration(tokens, labels, top_k=2, classifier=classifier) == pytest.approx(summary.concentration)
    assert not hasattr(classifier, "classes_")
    assert np.random.get_state()[1].tolist() == state


def test_tree_values_add_up_to_the_prediction():
    forest = RandomForestClassifier(5, random_state=3)
    summary = summarise(*planted(60), classifier=forest)
    features, explanation = sklearn_features(summary.tokens, "onehot")[0], summary.explanation()
    expected = forest.fit(features, summary.labels).predict_proba(features)
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(1), expected, atol=1e-6)


def test_plots():
    summary = summarise(*planted(), permutations=5)
    assert summary.plot()[1].lines[0].get_ydata()[2] == summary.concentration
    assert sum(bar.get_width() for bar in summary.plot_classes()[1].patches) == pytest.approx(
        summary.per_class.sum().item()
    )
    import matplotlib.pyplot as plt

    plt.figure()
    assert shap.plots.bar(summary.explanation()[:, :, 0], show=False).get_yticklabels()[0].get_text() in ("3", "8")


@pytest.mark.parametrize("classes", [10, 50, 200])
def test_the_names_of_many_classes_do_not_overlap(classes):
    tokens, labels = planted(2 * classes, 30, classes=classes)
    names = [f"${k:03}$ and a long name that goes on and on" for k in labels.tolist()]
    summary = summarise(tokens, names, classifier=RidgeClassifier())
    figure, ax = summary.plot_classes()
    figure.canvas.draw()
    texts = ax.get_legend().get_texts() if classes == 10 else ax.get_xticklabels()
    boxes = [text.get_window_extent() for text in texts]
    assert len(boxes) == min(classes, 50)
    assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert ax.get_position().height > 0.5


def test_labelled_curves_share_axes():
    first, second = (summarise(*planted(seed=seed), evidence="held-out") for seed in range(2))
    ax = second.plot(first.plot(label="_a")[1], label="$b$")[1]
    names = [text.get_text().split(",")[0] for text in ax.get_legend().get_texts()]
    assert names == ["\u200b_a", "equal shares", r"\$b\$"]


def test_classes_too_small_to_hold_out():
    tokens, labels = planted()
    labels[0] = 9
    assert summarise(tokens, labels).accuracy > 0.85
    assert np.isnan(summarise(tokens[:3], torch.arange(3)).accuracy)


@pytest.mark.parametrize(
    ("tokens", "labels", "message"),
    [(integers(5, 8, 4, seed=0), [7] * 8, "two classes"), (torch.ones(8, 4), [0, 1] * 4, "do not affect")],
)
def test_too_little_to_measure(tokens, labels, message):
    with pytest.raises(NotEnoughDataError, match=message):
        token_concentration(tokens, labels, top_k=2)
    with pytest.warns(UserWarning, match=message):
        assert TokenConcentration(top_k=2)(tokens, labels).isnan()


@pytest.mark.parametrize(
    ("tokens", "labels", "message"),
    [
        ([[1, 2, 3], [1, 2]], [0, 1], "equal length"),
        ([torch.ones(3), torch.ones(2)], [0, 1], "equal length"),
        (torch.full((2, 3), 0.5), [0, 1], "must hold integers"),
        (torch.full((2, 3), 4000, dtype=torch.bfloat16), [0, 1], "must hold integers"),
        (torch.ones(2, 3), [0, 1, 2], "one entry for each of 2"),
        (torch.ones(2, 3), ["a", "b"], "all strings or all integers, in every batch"),
        (torch.ones(2, 3), [0.5, 1], "`labels` must hold integers"),
        (torch.ones(2, 1), [0, 1], "`top_k` is 2, but there are only 1"),
        (torch.ones(2, 4), [0, 1], "as many positions, but they have 3 and 4"),
    ],
)
def test_bad_input(tokens, labels, message):
    metric = TokenConcentration(top_k=2)
    metric.update(torch.ones(2, 3), [0, 1])
    with pytest.raises(ValueError, match=message):
        metric.update(tokens, labels)
    assert [len(metric._total(name)) for name in ("tokens", "labels")] == [2, 2]
