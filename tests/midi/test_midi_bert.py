import pytest
import torch
from cases import integers

from earmetrics import midi
from earmetrics.midi.bert import RelativeAttention

TINY = midi.BertSize(width=16, layers=2, heads=2, feed_forward=32, embedding=8, window=12, dropout=0)


def random_ids(batch, steps, notes_per_step, seed=0):
    return (integers(10**6, batch, steps, notes_per_step, 4, seed=seed) % torch.tensor(midi.PAD)).flatten(2)


def padded(ids, steps):
    return torch.cat([ids, torch.tensor(midi.PAD).repeat(len(ids), steps, ids.shape[2] // 4)], 1)


def test_the_papers_size():
    with torch.device("meta"):
        ours = sum(p.numel() for p in midi.MaskedNoteModel(midi.MidiBert("paper")).parameters())
    # MidiBERT also carries BERT's word table, absolute positions and pooler, which it never uses, and token types,
    # of which it adds one constant row that the input layer's bias covers.
    assert ours + (30522 + 512 + 768 + 1 + 2) * 768 == 111_235_504


def attention_by_definition(attention, x, real):
    q, k, v = attention.qkv(x).unflatten(2, (3, 2, 8)).unbind(2)
    places = torch.arange(x.shape[1])
    r = attention.distances.weight[places[:, None] - places + 11]
    terms = ("bihd,bjhd->bhij", q, k), ("bihd,ijd->bhij", q, r), ("bjhd,ijd->bhij", k, r)
    scores = sum(torch.einsum(*term) for term in terms) / 8**0.5
    weights = scores.masked_fill(~real[:, None, None], -torch.inf).softmax(3)
    return attention.output(torch.einsum("bhij,bjhd->bihd", weights, v).flatten(2))


@pytest.mark.parametrize("steps", range(1, 13))
def test_attention_and_its_gradients_are_relative_key_query(steps):
    torch.manual_seed(0)
    attention, x = RelativeAttention(TINY), torch.randn(3, steps, 16, requires_grad=True)
    real = torch.arange(steps) <= torch.tensor([[steps], [steps // 2], [0]])
    ours, expected = attention(x, real), attention_by_definition(attention, x, real)
    torch.testing.assert_close(ours, expected)
    gradients = (torch.autograd.grad(y.sin().sum(), [x, *attention.parameters()]) for y in (ours, expected))
    torch.testing.assert_close(*gradients)
    with torch.no_grad():  # torch then takes another kernel.
        torch.testing.assert_close(attention(x, real), expected)


def test_attention_drops_out_only_in_training():
    torch.manual_seed(0)
    attention, x = RelativeAttention(TINY._replace(dropout=0.5)), torch.randn(1, 9, 16)
    real = torch.ones(1, 9, dtype=torch.bool)
    expected = attention_by_definition(attention, x, real)
    assert (attention(x, real) - expected).abs().max() > 0.1
    torch.testing.assert_close(attention.eval()(x, real), expected)


def test_the_encoder_compiles_as_one_graph_for_any_length():
    torch.manual_seed(0)
    bert = midi.MidiBert(TINY._replace(layers=1))
    compiled = torch.compile(bert, fullgraph=True, dynamic=True, backend="eager")
    compiled(random_ids(2, 11, 1))
    with torch.compiler.set_stance("fail_on_recompile"):
        for ids in (random_ids(3, 10, 1), random_ids(5, 7, 1)):
            torch.testing.assert_close(compiled(ids), bert(ids))


@pytest.mark.parametrize("notes_per_step", [1, 4])
def test_order_matters_but_absolute_position_and_padding_do_not(notes_per_step):
    torch.manual_seed(0)
    bert, ids = midi.MidiBert(TINY, notes_per_step=notes_per_step), random_ids(2, 7, notes_per_step)
    hidden = bert(ids)
    assert (bert(ids.flip(1)).flip(1) - hidden).abs().max() > 1e-2
    torch.testing.assert_close(bert(padded(ids, 5).roll(3, 1))[:, 3:10], hidden)
    classifier = midi.SequenceClassifier(bert, 3)
    torch.testing.assert_close(classifier(padded(ids, 5)), classifier(ids))


def test_masking_is_by_note_and_spares_padding():
    ids = padded(random_ids(100, 200, 4), 100)
    ids[:, 199, 8:] = torch.tensor(midi.PAD * 2)
    corrupted, chosen = midi.mask_notes(ids, torch.Generator().manual_seed(0))
    before, after, real = ids.unflatten(2, (4, 4)), corrupted.unflatten(2, (4, 4)), midi.real_notes(ids)
    assert torch.equal(midi.real_notes(corrupted), real)
    assert not chosen[~real].any()
    assert torch.equal(before[~chosen], after[~chosen])
    masked, kept = (after[chosen] == torch.tensor(midi.MASK)), (after[chosen] == before[chosen]).all(1)
    assert torch.equal(masked.any(1), masked.all(1))
    shares = chosen[real].float().mean(), masked.float().mean(), kept.float().mean()
    assert shares == pytest.approx((0.15, 0.8, 0.1), abs=0.01)


@pytest.mark.parametrize("notes_per_step", [1, 4])
def test_loss_and_accuracy_in_closed_form(notes_per_step):
    model = midi.MaskedNoteModel(midi.MidiBert(TINY, notes_per_step=notes_per_step))
    for parameter in model.heads.parameters():
        parameter.data.zero_()
    ids = padded(torch.tensor([0, 1, 0, 1]).repeat(50, 6, notes_per_step), 6)
    result, sizes = model(ids), torch.tensor(midi.VOCABULARY)
    assert (result.loss.item(), result.accuracy) == pytest.approx(
        ((sizes * sizes.log()).sum().item() / 176, (4 + 88) / 176)
    )
    nothing = model(ids[:, 6:])
    assert (nothing.loss, nothing.notes) == (0, 0)


def test_it_learns_a_note_from_its_neighbours():
    torch.manual_seed(0)
    model = midi.MaskedNoteModel(midi.MidiBert(TINY._replace(width=32), notes_per_step=4))
    optimizer, tunes = torch.optim.Adam(model.parameters(), 1e-2), random_ids(8, 1, 4).expand(-1, 12, -1)
    for _ in range(120):
        optimizer.zero_grad()
        model(tunes).loss.backward()
        optimizer.step()
    assert model(tunes.repeat(10, 1, 1)).accuracy > 0.9
