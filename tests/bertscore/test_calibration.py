import unicodedata

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr, spearmanr
from seeded import INPUTS, frames, noise

from earmetrics import AudioBERTScore, calibrate, read_ratings
from earmetrics.bertscore.calibration.sweep import Sweep, agreement
from earmetrics.functional import audio_bert_score


def layers(waveforms):
    return [frames(waveforms), waveforms.unfold(1, 4, 4), frames(waveforms).abs()]


def study(references=12, systems=4, samples=640):
    target = noise(references, samples).repeat_interleave(systems, 0)
    level = torch.rand(len(target), 1, generator=torch.Generator().manual_seed(1))
    return target + 2 * level * noise(*target.shape, seed=2), target


def test_the_planted_setting_is_found_and_converts_to_arguments():
    preds, target = study()
    ratings = audio_bert_score(preds, target, extractor=layers, layer=2, p=5, lam=-1.4).recall
    result = calibrate(preds, target, ratings, extractor=layers)
    assert result.verdict.startswith("Use layers with the tuned setting (layer=2")
    assert result.best[:3] == (2, "recall", 5)
    assert -2 < result.best.lam < -1
    assert result.cross_validated.pearson.value > 0.99
    assert result.in_sample.pearson.value > np.nanmax(result.pearson)
    assert AudioBERTScore(**result.kwargs())(preds, target) == pytest.approx(
        result.sweep.scores(result.best).mean(), abs=1e-6
    )
    assert len(result.plot()[1].lines) == 6
    np.testing.assert_array_equal(result.plot_map()[1].images[0].get_array(), result.pearson[1, 1].T)


def test_a_setting_that_loses_out_of_sample_is_not_handed_out():
    preds, target = study()
    scores = audio_bert_score(preds, target, extractor=layers).f1
    results = [
        calibrate(preds, target, scores + 5 * scores.std() * noise(48, seed=seed), extractor=layers, trials=0)
        for seed in range(10, 14)
    ]
    losers = [r for r in results if r.cross_validated.pearson.value < r.preset_agreement.pearson.value]
    assert losers
    for result in losers:
        assert result.chosen == result.preset != result.best
        assert result.verdict.startswith("Keep the preset of layers (layer=3")
        assert AudioBERTScore(**result.kwargs())(preds, target) == pytest.approx(scores.mean().item(), abs=1e-6)
    np.testing.assert_allclose(result.plot_scores()[1].collections[0].get_offsets()[:, 1], scores, atol=1e-6)


def test_several_extractors_are_compared():
    preds, target = study(samples=4000)
    ratings = audio_bert_score(preds, target, extractor="cochlea", sample_rate=16000).f1
    result = calibrate(preds, target, ratings, extractor=[frames, "cochlea"], sample_rate=16000, trials=0)
    assert (result.kwargs()["extractor"], result.others[0].kwargs()["extractor"]) == ("cochlea", frames)
    assert result.preset_agreement.pearson.value == pytest.approx(1, abs=1e-6)
    assert "; frames reached 0." in result.verdict


@pytest.mark.parametrize("arithmetic", ["exact", "reference"])
def test_the_grid_matches_plain_scoring_and_each_clip_runs_once(toy_speech, embedded, arithmetic):
    (preds, target), ratings = study(6, 3, 2000), noise(18, seed=5).double().numpy()
    order = np.random.default_rng(0).permutation(18)
    options = {"extractor": toy_speech, "arithmetic": arithmetic}
    result = calibrate(preds[order], target[order], ratings[order], trials=0, **options)
    assert len(embedded) == 18 + 6
    for layer, p, lam in ((1, 106, -3.5), (3, 2, 0.5)):
        for k, scores in enumerate(audio_bert_score(preds, target, layer=layer, p=p, lam=lam, **options)):
            cell = layer - 1, k, result.sweep.powers.index(p), result.sweep.lams.index(lam)
            expected = pearsonr(scores, ratings)[0], spearmanr(scores, ratings)[0]
            assert (result.pearson[cell], result.spearman[cell]) == pytest.approx(expected, abs=1e-4)


def test_cross_validation_does_not_reward_overfitting():
    generator, references, inside, outside = np.random.default_rng(0), np.arange(60) // 4, [], []
    for _ in range(20):
        # Scores and ratings both vary by reference alone, so folds that split a reference would leak.
        terms = torch.from_numpy(generator.uniform(0.5, 1, (30, 1, 15, 2, 2))[:, :, references])
        sweep, ratings = Sweep(terms, range(30), [2.0], [1.0], "exact"), generator.normal(size=15)[references]
        inside.append(
            pearsonr(sweep.scores(sweep.choose(ratings, references, np.arange(60), "pearson", 0)), ratings)[0]
        )
        outside.append(pearsonr(sweep.cross_validate(ratings, references, 5, "pearson", 0)[0], ratings)[0])
    assert np.mean(inside) > 0.5
    assert np.mean(outside) < 0.15


def test_within_reference_and_per_system_correlation():
    references, systems = np.arange(40) // 4, np.arange(40) % 4
    ratings, offsets = systems + 0.0, np.random.default_rng(0).normal(0, 10, 10)[references]
    result = agreement(ratings + offsets, ratings, references, systems)
    assert (result.within_reference.value, result.per_system) == pytest.approx((1, 1))
    assert result.pearson.low < result.pearson.value == pytest.approx(pearsonr(ratings + offsets, ratings)[0])
    terms = torch.tensor(np.stack([ratings + offsets, ratings + offsets[::-1] / 10 + references % 2 * systems]) + 99)
    sweep = Sweep(terms[:, None, :, None, None].expand(-1, -1, -1, 2, 2), [1, 2], [2.0], [1.0], "exact")
    chosen = [sweep.choose(ratings, references, np.arange(40), aim, 0) for aim in ("within-reference", "spearman")]
    assert [setting.layer for setting in chosen] == [1, 2]


@pytest.mark.parametrize(
    ("ratings", "options", "message"),
    [
        ([1.0] * 12, {}, "must differ"),
        ([1.0, 2.0], {}, "each of 12 pairs"),
        ([np.nan, *range(11)], {}, r"ratings\[0\] is NaN"),
        (range(12), {}, "5 folds need as many distinct references, but there are 3"),
        (range(12), {"powers": [0.5]}, "`p` must"),
    ],
)
def test_bad_input(ratings, options, message):
    with pytest.raises(ValueError, match=message):
        calibrate(*study(3), list(ratings), extractor=layers, **options)


CLEAN = "generated,reference,system,mos\na/1.wav,ré f.flac,A 1,3.5\na/2.5.wav,ré f.flac,B,4\n"
SEMICOLONS = CLEAN.replace(",", ";").replace("3.5", "3,5")


@pytest.fixture
def table(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("a/1.wav", "a/2.5.wav", "ré f.flac", "twice.wav", "twice.mp3"):
        (tmp_path / name).touch()

    def write(text, encoding="utf-8"):
        (tmp_path / "ratings.csv").write_bytes(text.encode(encoding))
        return tmp_path / "ratings.csv"

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-32"),
        ("\N{BYTE ORDER MARK}" + CLEAN, "utf-16-be"),
        (SEMICOLONS.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("3.5", '"3,5"').replace("\n", "\r"), "utf-8"),
        (CLEAN.replace("generated,reference", "Generated , REFERENCE").replace(",", ", "), "utf-8"),
        ("Listening test, May\n;;;\n" + SEMICOLONS.replace("\n", "\n;;;\n\n"), "utf-8"),
        (CLEAN.replace(".wav", "").replace(".flac", "").replace("a/", "a\\"), "utf-8"),
        (unicodedata.normalize("NFD", CLEAN), "utf-8"),
        (CLEAN.replace("3.5", "3\N{FULLWIDTH FULL STOP}5").replace("A 1", "A\N{NO-BREAK SPACE}1"), "utf-8"),
        (CLEAN.replace("mos", "mos,note").replace("3.5", "3.5,hiss"), "utf-8"),
    ],
)
def test_tables_as_people_save_them(table, tmp_path, text, encoding):
    expected = [tmp_path / "a/1.wav", tmp_path / "a/2.5.wav"], [tmp_path / "ré f.flac"] * 2, [3.5, 4], ["A 1", "B"]
    assert read_ratings(table(text, encoding)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (CLEAN.partition("\n")[0], "no rows"),
        (CLEAN.replace("3.5", "3,5"), "line 2: more cells"),
        (CLEAN.replace("3.5", "n/a"), "line 2: the rating 'n/a' is not a number"),
        (CLEAN.replace(",4", ","), "line 3: the rating '' is not a number"),
        (CLEAN.replace("a/1", "a/9"), "line 2: 'a/9.wav' is no audio file"),
        (CLEAN.replace("a/1.wav", "twice"), "could be twice.mp3 or twice.wav"),
        (CLEAN.replace("mos", "ovl,rel").replace("3.5", "3,5"), "name the rating's column"),
        (CLEAN.replace("system", "MOS"), "more than one column named 'mos'"),
    ],
)
def test_unusable_tables_name_the_cause(table, text, message):
    with pytest.raises(ValueError, match=message):
        read_ratings(table(text))


def test_tables_are_utf8_unless_told_otherwise():
    assert "ours™" in read_ratings(INPUTS / "ratings-utf8.csv").systems
    with pytest.raises(ValueError, match=r"line 2: the text is not UTF-8.*`encoding=`"):
        read_ratings(INPUTS / "ratings-windows-1252.csv")
    assert read_ratings(INPUTS / "ratings-windows-1252.csv", encoding="cp1252").systems[0] == "Müller"
    with pytest.raises(ValueError, match="`encoding` must name a text encoding"):
        read_ratings(INPUTS / "ratings-utf8.csv", encoding="windows")


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        for name in "abr":
            (tmp_path / f"{name}.wav").touch()
        (tmp_path / "t.csv").write_text(text)
        return read_ratings(tmp_path / "t.csv")

    return read_text


def test_a_row_for_each_listener_is_averaged(read):
    rows = ["1,30,a,r,x,80,5100,", "1,30,b,r,y,20,900,harsh", "2,41,a,r,x,90,700,", "2,41,b,r,y,50,800,"]
    found = read("\n".join(["session_uuid,age,generated,reference,system,rating_score,rating_time,comment", *rows]))
    assert ([file.stem for file in found.generated], found.values, found.systems) == (["a", "b"], [85, 35], ["x", "y"])


@pytest.mark.parametrize("columns", ["verdict,time", "verdict,elapsed", "score,rating_time", "Quality,Duration (s)"])
def test_a_time_is_not_taken_for_ratings_in_words(read, columns):
    with pytest.raises(ValueError, match=r"'good' is not a number|name the rating's column"):
        read(f"generated,reference,{columns}\na,r,good,3.5\nb,r,bad,7")


def test_no_setting_is_advised_on_noise():
    preds, target = noise(30, 320, seed=1), noise(30, 320, seed=2)
    draws = (np.random.default_rng(seed).normal(size=30) for seed in range(8))
    results = [calibrate(preds, target, ratings, extractor=frames, trials=0) for ratings in draws]
    assert any(result.gain.value > 0 for result in results)
    assert not any(result.tuning_won for result in results)
    assert sum(result.verdict.startswith("No setting") for result in results) >= 7
