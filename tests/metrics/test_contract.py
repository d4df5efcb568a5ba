"""What every metric does: one test for each trap in torchmetrics that a metric can cure."""

import dataclasses
import gc
import hashlib
import inspect
import io
import pickle
import random
import shutil
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from cases import CASES, fed
from seeded import frames, noise
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from torch import nn
from torchmetrics import MetricCollection, MetricTracker
from torchmetrics.wrappers import BootStrapper
from toys import save_speech_model

from earmetrics import AudioBERTScore, EncodingLength, Helicality, Probe, TokenConcentration, clear_cache, functional
from earmetrics.checks import NotEnoughDataError, WeightsError

assert_close = torch.testing.assert_close


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


def test_compute_is_one_scalar_and_the_summary_is_frozen(case):
    metric = fed(case, [0, 1])
    value, summary = metric.compute(), metric.summary()
    assert (value.shape, value.dtype, value.isfinite().item()) == ((), torch.float32, True)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(summary, dataclasses.fields(summary)[0].name, 0)
    assert pickle.loads(pickle.dumps(summary)) == summary != fed(case, [0]).summary()


def test_no_data_is_nan_without_a_warning(case):
    used = fed(case, [0])
    used.reset()
    for metric in (case.make(), used):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert metric.compute().isnan()
        with pytest.raises(NotEnoughDataError, match="no data"):
            metric.summary()


def test_a_misspelled_option_raises(case):
    with pytest.raises(ValueError, match="windw"):
        case.make(windw=3)
    with pytest.raises(ValueError, match="compute_with_cache"):
        case.make(compute_with_cache=True)


def test_the_order_of_updates_does_not_matter(case):
    assert_close(fed(case, [0, 1, 2]).compute(), fed(case, [2, 0, 1]).compute())


@pytest.mark.parametrize("options", [{}, {"dist_sync_on_step": True}, {"compute_on_cpu": True}])
def test_forward_gives_the_batch_and_accumulates(case, options):
    metric = fed(case, [0], **options)
    assert_close(metric(*case.batch(1)), fed(case, [1]).compute())
    assert_close(metric.compute(), fed(case, [0, 1]).compute())
    assert metric.update_count == 2


@pytest.mark.parametrize("call", ["update", "forward"])
def test_bad_input_leaves_the_state_untouched(case, call):
    metric = fed(case, [0])
    with pytest.raises(ValueError, match=r"\w"):
        getattr(metric, call)(*case.bad_batch())
    assert (metric.update_count, metric._to_sync) == (1, True)
    metric.update(*case.batch(1))
    assert_close(metric.compute(), fed(case, [0, 1]).compute())


def test_states_hold_no_graph_and_do_not_alias_the_input(case):
    metric, batch = case.make(), case.batch(0)
    tensors = [x.requires_grad_(x.is_floating_point()) for x in batch if isinstance(x, torch.Tensor)]
    assert not metric(*batch).requires_grad
    for tensor in tensors:
        tensor.detach().zero_()
    assert not any(part.requires_grad for parts in metric.metric_state.values() for part in parts)
    assert_close(metric.compute(), fed(case, [0]).compute())


def test_states_stay_few_over_many_updates(case):
    metric, batch = case.make(), case.batch(0)
    for _ in range(100):
        metric.update(*batch)
    assert max(map(len, metric.metric_state.values())) <= 7


@pytest.mark.parametrize("cast", [nn.Module.half, nn.Module.double, lambda module: module.to(torch.bfloat16)])
def test_casts_of_the_parent_change_nothing(case, cast):
    parent = nn.ModuleDict({"metric": fed(case, [0])})
    cast(parent)["metric"].update(*case.batch(1))
    assert parent["metric"].compute() == fed(case, [0, 1]).compute()


def test_counts_do_not_stick_in_a_bfloat16_module():
    metric = nn.ModuleList([EncodingLength("cp")]).to(torch.bfloat16)[0]
    for _ in range(1000):
        metric.update(torch.zeros(1, 4, dtype=torch.long))
    assert metric.summary().pieces == 1000


def test_autocast_and_global_precision_change_nothing(case):
    expected = fed(case, [0, 1]).compute()
    torch.set_default_dtype(torch.bfloat16)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            assert fed(case, [0, 1]).compute() == expected
        assert (torch.get_default_dtype(), torch.get_float32_matmul_precision()) == (torch.bfloat16, "medium")
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")


def test_inference_mode_leaves_usable_states(case):
    with torch.inference_mode():
        metric = fed(case, [0])
        assert metric.compute() == fed(case, [0]).compute()
    metric.update(*case.batch(1))
    assert metric.compute() == fed(case, [0, 1]).compute()


def test_different_settings_never_merge_in_a_collection(case):
    metrics = MetricCollection({"a": case.make(), "same": case.make(), "b": case.make(**case.other_settings)})
    for seed in range(3):
        metrics.update(*case.batch(seed))
    assert sorted(map(sorted, metrics.compute_groups.values())) == [["a", "same"], ["b"]]
    results = metrics.compute()
    assert results["same"] == fed(case, range(3)).compute()
    assert results["b"] == fed(case, range(3), **case.other_settings).compute()
    metrics["a"].reset()
    assert metrics["same"].compute() == results["same"]


def test_callables_that_agree_on_a_silent_batch_never_merge():
    extractors = {width: lambda x, width=width: x.unfold(1, width, width) for width in (4, 16)}
    metrics = MetricCollection({str(width): AudioBERTScore(function) for width, function in extractors.items()})
    metrics.update(torch.zeros(64), torch.zeros(64))
    metrics.update(noise(64, seed=1), noise(64, seed=2))
    assert metrics.compute()["4"] != metrics.compute()["16"]


@pytest.mark.parametrize("name", [name for name in CASES if name != "EncodingThroughput"])
@pytest.mark.parametrize("as_ids", [torch.tensor, lambda numbers: [f"clip {k}" for k in numbers]])
def test_items_with_one_id_count_once(name, as_ids):
    case = CASES[name]
    metric, expected = fed(case, [2]), fed(case, [2])
    for seed in (0, 1):
        count = min(map(len, case.batch(seed)))
        batch, numbers = [part[:count] for part in case.batch(seed)], [100 * seed + k for k in range(count)]
        expected.update(*batch)
        metric.update(*batch, ids=as_ids(numbers))
        metric.update(*(part[:2] for part in batch), ids=as_ids(numbers[:2]))
    with pytest.raises(ValueError, match="`ids` must hold one"):
        metric.update(*batch, ids=[0.5] * count)
    assert_close(metric.compute(), expected.compute())
    assert repr(metric.summary()) == repr(expected.summary())


WITH_IDS = [name for name in CASES if name != "EncodingThroughput"]


def first_items(case, seed, count=2):
    return [part[:count] for part in case.batch(seed)]


@pytest.mark.parametrize("name", WITH_IDS)
@pytest.mark.parametrize("call", ["update", "forward"])
@pytest.mark.filterwarnings("ignore:.* is NaN")
def test_other_data_under_a_used_id_is_refused(name, call):
    case = CASES[name]
    metric = fed(case, [2])
    metric.update(*first_items(case, 0), ids=[1, 2])
    expected = metric.compute()
    for ids in ([3, 2], [4, 4]):
        with pytest.raises(ValueError, match=r"ids\[1\] has already been given to other data. An id names one item"):
            getattr(metric, call)(*first_items(case, 1), ids=ids)
    assert (metric.compute(), metric.update_count) == (expected, 2)
    metric.reset()
    metric.update(*first_items(case, 1), ids=[1, 2])


@pytest.mark.parametrize("name", WITH_IDS[:3])
@pytest.mark.parametrize("options", [{}, {"embedding": "frames"}])
def test_another_ranks_repeat_counts_once_even_if_its_generation_differs(name, options):
    case = CASES[name]
    metric, repeat, clash = (case.make(**options if "Distance" in name else {}) for _ in range(3))
    preds, target = first_items(case, 3, 5)
    metric.update(preds, target, ids=range(5))
    expected = metric.compute()
    repeat.update(noise(1, 640), target[:1], ids=[0])
    metric.merge_state(repeat)
    assert metric.compute() == expected
    clash.update(preds[1:2], target[1:2], ids=[0])
    with pytest.raises(ValueError, match="one id to different items"):
        metric.merge_state(clash)


def test_ids_that_start_again_on_each_rank_are_refused_without_references():
    metric, other = EncodingLength(), EncodingLength()
    for seed, own in enumerate((metric, other)):
        own.update(*CASES["EncodingLength"].batch(seed), ids=range(3))
    with pytest.raises(ValueError, match="All of one rank's ids"):
        metric.merge_state(other)


def test_threads_lose_no_update(case):
    metric, expected, interval = case.make(), fed(case, 20 * list(range(4))), sys.getswitchinterval()
    batches = [case.batch(seed) for seed in range(4)]
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda k: (metric.update if k % 9 else metric)(*batches[k % 4]), range(80)))
    finally:
        sys.setswitchinterval(interval)
    assert metric.update_count == 80
    assert_close(metric.compute(), expected.compute())
    assert type(metric.summary()) is type(expected.summary())


def test_threads_that_probe_one_model_get_their_own_layers_and_leave_its_mode():
    model = nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 6, 8, 8), nn.Dropout())
    pairs, options = noise(40, 2, 4000), {"extractor": Probe(model, ["2"], feature_axis=1)}
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda pair: functional.audio_bert_score(*pair, **options).f1, pairs))
    assert_close(torch.cat(found), functional.audio_bert_score(*pairs.unbind(1), **options).f1)
    assert model[2].training


@pytest.mark.parametrize("family", ["Wav2Vec2", "WavLM"])
def test_provenance_is_of_the_weights_that_were_loaded(tmp_path, family):
    file = save_speech_model(tmp_path, family) / "model.safetensors"
    metric, pair, loaded = AudioBERTScore(tmp_path, cache_mb=0), noise(2, 2000), file.read_bytes()
    expected = metric(*pair)
    with file.open("r+b") as stream:
        stream.write(loaded[:-40000] + bytes(40000))
    assert metric(*pair) == expected
    clear_cache()
    assert metric.provenance()["weights_sha256"] == hashlib.sha256(loaded).hexdigest()
    assert AudioBERTScore(tmp_path).provenance()["weights_sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()
    with pytest.raises(WeightsError, match="have changed since this metric loaded them"):
        metric.update(*pair)


def test_merge_state(case):
    metric = fed(case, [0])
    metric.compute()
    for other in (fed(case, [1, 2]), case.make()):
        metric.merge_state(other)
    assert metric.update_count == 3
    assert_close(metric.compute(), fed(case, range(3)).compute())
    with pytest.raises(ValueError, match="same settings"):
        metric.merge_state(fed(case, [0], **case.other_settings))


def test_copies_and_pickles_are_independent(case):
    metric = fed(case, [0])
    for copy in (metric.clone(), pickle.loads(pickle.dumps(metric))):
        copy.update(*case.batch(1))
        assert copy.compute() == fed(case, [0, 1]).compute()
    assert metric.compute() == fed(case, [0]).compute()


def test_states_are_saved_only_on_request(case):
    metric, resumed, file = fed(case, [0]), fed(case, [2]), io.BytesIO()
    assert not metric.state_dict()
    metric.persistent(True)
    torch.save(metric.state_dict(), file)
    resumed.compute()
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    resumed.update(*case.batch(1))
    assert resumed.compute() == fed(case, [0, 1]).compute()


def test_a_saved_state_is_refused_under_other_settings(case):
    saved, metric = fed(case, [0], **case.other_settings), fed(case, [1])
    saved.persistent(True)
    with pytest.raises(ValueError, match=f"other settings: {next(iter(case.other_settings))}="):
        nn.ModuleList([metric]).load_state_dict(nn.ModuleList([saved]).state_dict())
    assert metric.compute() == fed(case, [1]).compute()


def test_equal_scikit_learn_settings_merge():
    def make(strength):
        classifier = make_pipeline(MaxAbsScaler(), LogisticRegression(C=strength, class_weight={0: 2}))
        return fed(CASES["TokenConcentration"], [0], classifier=classifier)

    metric = make(2)
    metric.merge_state(make(2))
    assert metric.update_count == 2
    with pytest.raises(ValueError, match="same settings"):
        metric.merge_state(make(3))


def test_summaries_hold_tensors_and_their_options_are_named(case):
    metric = fed(case, [0, 1])
    assert not any(isinstance(value, np.ndarray) for value in vars(metric.summary()).values())
    assert all(option.kind == option.KEYWORD_ONLY for option in inspect.signature(metric.summary).parameters.values())


def test_tracker_knows_the_best_epoch(case):
    tracker = MetricTracker(case.make(), maximize=case.make().higher_is_better)
    for seed in range(2):
        tracker.increment()
        tracker.update(*case.batch(seed))
    best = max if case.make().higher_is_better else min
    assert tracker.best_metric() == pytest.approx(best(fed(case, [seed]).compute().item() for seed in range(2)))


def test_bootstrapper_takes_updates():
    torch.manual_seed(0)
    wrapper, pair = BootStrapper(AudioBERTScore(frames), num_bootstraps=20), (noise(20, 64), noise(20, 64, seed=1))
    wrapper.update(*pair)
    result = wrapper.compute()
    assert 0 < abs(result["mean"] - AudioBERTScore(frames)(*pair)) < result["std"]


def test_plots(case):
    import matplotlib.pyplot as plt

    metric, (figure, ax) = fed(case, [0, 1]), plt.subplots()
    assert metric.plot(ax=ax) == (figure, ax)
    assert ax.lines[0].get_ydata()[0] == metric.compute()
    figure, ax = metric.summary().plot()
    figure.canvas.draw()
    assert ax.has_data()


def random_states():
    return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()


def test_no_global_randomness_is_used(case):
    before = random_states()
    fed(case, [0, 1]).summary()
    assert random_states() == before


@pytest.fixture(params=["AudioBERTScore", "Helicality"])
def with_network(request, toy_speech, tmp_path):
    """A metric whose network no other test has loaded, and a batch for it."""
    folder = shutil.copytree(toy_speech, tmp_path / "model")
    if request.param == "Helicality":
        return Helicality(folder), (noise(8, 2000), torch.arange(48, 56))
    return AudioBERTScore(folder, cache_mb=0), (noise(2, 2000), noise(2, 2000, seed=1))


def test_the_network_stays_out_of_the_parent(with_network):
    metric, batch = with_network
    parent = nn.ModuleDict({"own": nn.Linear(2, 2), "metric": metric})
    assert not metric._network._loaded
    before = random_states()
    with torch.inference_mode():
        expected = metric(*batch)
    assert random_states() == before
    assert not metric._network.get(metric.device).projection.bias.is_inference()
    assert list(parent.state_dict()) == [name for name, _ in parent.named_parameters()] == ["own.weight", "own.bias"]
    parent.train().half().apply(lambda module: [p.data.zero_() for p in module.parameters()])
    with torch.autocast("cpu"):
        assert metric(*batch) == expected


def test_clear_cache_releases_networks_and_embeddings(toy_speech, embedded):
    metric, pair = AudioBERTScore(toy_speech), (noise(2000), noise(2000, seed=1))
    expected = metric(*pair)
    functional.audio_bert_score(*pair, extractor=toy_speech)
    network = weakref.ref(metric._network.get(metric.device))
    embedded.clear()
    clear_cache()
    gc.collect()
    assert network() is None
    assert (metric(*pair), metric.update_count, len(embedded)) == (expected, 2, 2)


def test_clones_share_the_network_and_pickles_leave_it_out(with_network, embedded):
    metric, batch = with_network
    expected, network = metric(*batch), metric._network.get(metric.device)
    assert len(embedded) in (4, 8)  # `forward` ran each clip once.
    assert metric.clone()._network.get(metric.device) is network
    metric.reset()
    pickled = pickle.dumps(metric)
    assert len(pickled) < 5000
    assert pickle.loads(pickled)(*batch) == expected


@pytest.mark.parametrize(
    "make",
    [
        AudioBERTScore,
        lambda model: Helicality(Probe(model, ["0"], feature_axis=-1)),
        lambda model: TokenConcentration(tokenizer=model),
    ],
)
def test_a_users_module_is_neither_registered_nor_copied(make):
    model = nn.Sequential(nn.Linear(4, 4))
    model.__deepcopy__ = lambda _: pytest.fail("The model was copied.")
    assert list(make(model).clone().half().children()) == []
    assert model[0].weight.dtype == torch.float32
