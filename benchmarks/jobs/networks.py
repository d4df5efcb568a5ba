"""AudioBERTScore on networks, against transformers with fused attention and no gradients.

Both sides run the same layers at the same precision. AST has seeded weights, which take the same time as trained ones.
"""

import copy
from functools import cache, partial

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torchaudio.compliance.kaldi import get_mel_banks

import earmetrics
from earmetrics import functional
from earmetrics._networks.kernels import linear, pack_weight
from jobs.harness import Job, Side, timed
from jobs.sounds import save, score_command, sounds

RATE = 16000
WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
# Each one's title, the seconds of a full window, and that window's GFLOP up to the default layer.
MODELS = {"ast": ("AST", 10.175, 261), WHISPER: ("Whisper tiny", 30, 37), WAV2VEC2: ("wav2vec 2.0", 30, 304)}


@cache
def ast_folder(bench):
    folder = bench.folder()
    torch.manual_seed(0)
    model = transformers.ASTModel(transformers.ASTConfig(layer_norm_eps=1e-6))
    torch.nn.init.normal_(model.embeddings.position_embeddings, std=0.02)
    model.save_pretrained(folder)
    transformers.ASTFeatureExtractor().save_pretrained(folder)
    return folder


def source(bench, name):
    return ast_folder(bench) if name == "ast" else name


class Transformers:
    """A model cut to our default layer, with its feature extractor."""

    def __init__(self, bench, name, dtype, attention="sdpa"):
        self.name, self.place = name, {"device": bench.device, "dtype": dtype}
        self.preprocess = transformers.AutoFeatureExtractor.from_pretrained(source(bench, name))
        model = transformers.AutoModel.from_pretrained(source(bench, name), attn_implementation=attention)
        if name == WHISPER:
            model = model.encoder
            model.layer_norm = torch.nn.Identity()
        if name == WAV2VEC2:
            model.encoder.layers = model.encoder.layers[:5]
        self.model = model.to(**self.place).eval()
        self.run = lambda inputs: self.model(inputs).last_hidden_state

    def cropped(self, seconds):
        """AST on the real frames alone, by cutting its position embeddings."""
        other, frames = copy.copy(self), 1 + (round(seconds * RATE) - 400) // 160
        other.model, other.preprocess = copy.deepcopy(self.model), transformers.ASTFeatureExtractor(max_length=frames)
        positions = other.model.embeddings.position_embeddings
        grid = positions[:, 2:].unflatten(1, (12, 101))[:, :, : (frames - 16) // 10 + 1].flatten(1, 2)
        positions.data = torch.cat([positions[:, :2], grid], 1)
        other.run = lambda inputs: other.model(inputs).last_hidden_state
        return other

    def inputs(self, clips):
        if self.name == "ast" and clips.is_cuda:
            return self.filter_bank(clips).to(**self.place)
        prepared = self.preprocess(list(clips.cpu().numpy()), sampling_rate=RATE, return_tensors="pt")
        return prepared[self.model.main_input_name].to(**self.place)

    def filter_bank(self, clips):
        """AST's front end for a whole batch on its device, where transformers' takes a clip at a time on the CPU."""
        frames = clips.unfold(1, 400, 160)
        frames = frames - frames.mean(2, keepdim=True)
        frames = frames - 0.97 * torch.cat([frames[..., :1], frames[..., :-1]], 2)
        power = torch.fft.rfft(frames * torch.hann_window(400, False, device=clips.device), 512).abs().square()
        bank = get_mel_banks(128, 512, RATE, 20, 0, 100, -500, 1)[0].to(clips.device)
        mel = (power[..., :-1] @ bank.T).clamp(min=torch.finfo().eps).log()
        mel = F.pad(mel, (0, 0, 0, self.preprocess.max_length - mel.shape[1]))
        return (mel - self.preprocess.mean) / (2 * self.preprocess.std)

    def tokens(self, clips):
        # Long clips run fastest one at a time on a CPU, and short ones together.
        together = len(clips) if clips.shape[1] < 2 * RATE or self.place["device"] != "cpu" else 1
        states = torch.cat([self.run(self.inputs(part)) for part in clips.split(together)]).float()
        return states[:, 2:] if self.name == "ast" else states[:, : -(-clips.shape[1] // 320)]

    def f1(self, preds, target):
        return f1_of(self.tokens(preds), self.tokens(target), -3.5 if self.name == "ast" else 1)


def f1_of(preds, target, lam):
    cosines = F.normalize(preds, dim=2) @ F.normalize(target, dim=2).mT
    sides = []
    for axis in (2, 1):
        best = cosines.amax(axis, keepdim=True)
        norm = best if lam == 1 else best * (cosines / best).clamp(min=0.5).pow(106).mean(axis, True) ** (1 / 106)
        sides.append((lam * best + (1 - lam) * norm).mean((1, 2)))
    return 2 / (1 / sides[0] + 1 / sides[1])


def with_openvino(peer):
    import openvino

    class States(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = copy.deepcopy(peer.model).float()

        def forward(self, inputs):
            return self.model(inputs).last_hidden_state

    with torch.inference_mode(False), torch.no_grad():
        model = openvino.convert_model(torch.export.export(States(), (torch.zeros(1, 1024, 128),)))
    hint = {"INFERENCE_PRECISION_HINT": "f32" if peer.place["dtype"] == torch.float32 else "bf16"}
    compiled, other = openvino.Core().compile_model(model, "CPU", hint), copy.copy(peer)
    other.place = peer.place | {"dtype": torch.float32}
    other.run = lambda inputs: torch.from_numpy(compiled(inputs.numpy())[0])
    return other


def peer_side(name, make, pair, share, **options):
    """A peer that is built once, warmed on one pair, and timed on a share of the pairs."""
    make = cache(make)

    @torch.inference_mode(not options.get("is_authors"))
    def work(count=None):
        return make().f1(*(side[: count or len(side) // share] for side in pair())).detach().cpu()

    return Side(name, work, share, partial(work, 1), **options)


def our_sides(bench, name, pair, dtype, interfaces):
    # Without the cache, or a repeat would find its references there.
    options = cache(lambda: {"extractor": source(bench, name), "dtype": dtype, "cache_mb": 0})
    metric = cache(lambda: earmetrics.AudioBERTScore(**options()).to(bench.device))
    folders = cache(lambda: [save(bench.folder(), side.cpu(), RATE) for side in pair()])

    def with_class():
        metric().reset()
        for batch in zip(*(side.split(4 if bench.device == "cpu" else 64) for side in pair()), strict=True):
            metric().update(*batch)
        return metric().summary().scores.f1

    def with_command():
        saved = score_command(bench, *folders(), "--extractor", options()["extractor"])
        return [row["f1"] for row in saved["pairs"]]

    def warm_up():
        metric().update(*(side[:1] for side in pair()))

    sides = {
        "class": Side("class", with_class, warm_up=warm_up),
        "function": Side("function", lambda: functional.audio_bert_score(*pair(), **options()).f1.cpu(), 1, warm_up),
        "command": Side("command", with_command, warm_up=folders),
    }
    return [sides[interface] for interface in interfaces]


@cache
def peak_gflops(device, dtype):
    x, weight = (torch.randn(rows, 768, device=device).to(dtype) for rows in (2428, 3072))
    weight = pack_weight(weight)
    ((seconds, _),) = timed(Side("", lambda: [linear(x, weight)[0, 0].item() for _ in range(10)]))
    return 10 * 2 * 2428 * 768 * 3072 / seconds / 1e9


def scoring_job(bench, name, pairs, seconds=None, dtype=torch.float32, interfaces=("class",), share=1, **options):
    title, window, gflop = MODELS[name]
    pair = cache(lambda: [sounds(pairs, seconds or window, RATE, seed).to(bench.device) for seed in (0, 1)])
    plain = cache(partial(Transformers, bench, name, dtype))
    peers = [peer_side("transformers", plain, pair, share)]
    if name == "ast" and seconds:

        def published():
            return functional.audio_bert_score(
                *(x[:1] for x in pair()), extractor=ast_folder(bench), score_padding=True
            ).f1.cpu()

        peers = [
            peer_side("transformers, positions cut", lambda: plain().cropped(seconds), pair, share),
            peer_side("transformers, padded", plain, pair, pairs, expected=published),
        ]
    elif name == "ast" and share == 1:
        if bench.device == "cpu":
            peers.append(peer_side("OpenVINO", lambda: with_openvino(plain()), pair, 1))
        if dtype == torch.float32 and bench.device == "cpu":
            eager = partial(Transformers, bench, name, dtype, "eager")
            peers.append(peer_side("eager attention, with gradients", eager, pair, pairs, is_authors=True))

    def note(our_seconds):
        reached, peak = 2 * pairs * gflop / our_seconds, peak_gflops(bench.device, dtype)
        return f"{reached:.0f} GFLOP/s, {reached / peak:.0%} of the {peak:.0f} that one large product reaches"

    length = f"{seconds} s" if seconds else "full windows"
    title = f"{title}, {pairs} pairs of {length}, {str(dtype).removeprefix('torch.')}"
    tolerance = 1e-4 if dtype == torch.float32 else 2e-2
    return Job(
        title,
        our_sides(bench, name, pair, dtype, interfaces),
        peers,
        tolerance,
        note=None if seconds else note,
        **options,
    )


def embedding_job(bench, count):
    clips, peer = (
        cache(lambda: sounds(count, 10, RATE).to(bench.device)),
        cache(partial(Transformers, bench, WHISPER, torch.float32)),
    )
    ours = Side("function", lambda: torch.stack(earmetrics.embed(clips(), WHISPER)).mean(1).cpu(), 1, clips)
    theirs = Side(
        "transformers", torch.inference_mode()(lambda: peer().tokens(clips()[:4]).mean(1).cpu()), count / 4, peer
    )
    return Job(f"embed, Whisper tiny, {count} clips of 10 s", [ours], [theirs], 1e-2)


def loss_job(bench, count):
    pair = cache(lambda: [sounds(count, 2, RATE, seed).to(bench.device) for seed in (0, 1)])
    peer = cache(lambda: Transformers(bench, WAV2VEC2, torch.float32).model.requires_grad_(False))

    def theirs(preds, target):
        tokens = (peer()(F.layer_norm(x, x.shape[1:], eps=1e-7)).last_hidden_state for x in (preds, target))
        return f1_of(*tokens, 1)

    def gradient(f1):
        preds = pair()[0].clone().requires_grad_()
        f1(preds, pair()[1]).sum().backward()
        return np.log(preds.grad.norm(dim=1).cpu().numpy())

    def ours(preds, target):
        return functional.audio_bert_score(preds, target, extractor=WAV2VEC2, cache_mb=0).f1

    sides = [
        Side(name, partial(gradient, f1), 1, partial(gradient, f1))
        for name, f1 in (("function", ours), ("transformers", theirs))
    ]
    return Job(f"Loss and gradient, wav2vec 2.0, {count} pairs of 2 s", sides[:1], sides[1:], 1e-2, count == 2)


def ragged_job(bench, pairs, longest, dtype=torch.float32):
    """transformers pads every clip to a full window, so its time is that of any lengths, and its scores are other."""
    pair = cache(lambda: [sounds(pairs, longest, RATE, seed).to(bench.device) for seed in (0, 1)])
    lengths = torch.linspace(RATE, longest * RATE, pairs).long().tolist()
    options = cache(lambda: {"extractor": ast_folder(bench), "dtype": dtype, "cache_mb": 0})

    def ours():
        return functional.audio_bert_score(*pair(), preds_lengths=lengths, target_lengths=lengths, **options()).f1.cpu()

    def published():
        return functional.audio_bert_score(*pair(), score_padding=True, **options()).f1.cpu()

    peer = peer_side("transformers, padded", partial(Transformers, bench, "ast", dtype), pair, 1, expected=published)
    title = f"AST, {pairs} pairs of 1 to {longest} s, {str(dtype).removeprefix('torch.')}"
    return Job(title, [Side("function", ours, 1, ours)], [peer], 1e-4 if dtype == torch.float32 else 2e-2, True)


def jobs(bench):
    if bench.device != "cpu":
        for dtype in (torch.float32, torch.bfloat16):
            yield scoring_job(bench, "ast", 32, dtype=dtype, is_headline=True)
            yield ragged_job(bench, 32, 10, dtype)
        return
    yield ragged_job(bench, 3, 5)
    for name, pairs in (("ast", 2), (WHISPER, 8), (WAV2VEC2, 2)):
        yield scoring_job(bench, name, pairs, interfaces=("class", "function"), is_headline=True)
        yield scoring_job(bench, name, pairs, dtype=torch.bfloat16, is_headline=True)
        # Ten times as much, of which the peer is timed on a tenth.
        yield scoring_job(bench, name, 10 * pairs, interfaces=("command",), share=10)
    for seconds in (5, 1):
        yield scoring_job(bench, "ast", 4, seconds, is_headline=True)
    for count in (4, 40):
        yield embedding_job(bench, count)
        yield loss_job(bench, count // 2)
