import io
import os
import socket
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import labelled
from torchmetrics import MetricCollection

from earmetrics import TokenConcentration
from earmetrics.concentration.label_table import read_labels
from earmetrics.functional import token_concentration

NAMES = np.array(["10", "9\n", "é\udce9"], object)


def fed(*batches):
    metric = TokenConcentration(top_k=2)
    for batch in batches:
        metric.update(*batch)
    return metric


def named(seed, without=None):
    tokens, numbers = labelled(seed)
    keep = numbers != without if without is not None else slice(None)
    return tokens[keep], list(NAMES[numbers[keep]])


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda names: pytest.importorskip("pandas").Series(names)])
def test_strings_give_what_their_ranks_as_numbers_give(form):
    tokens, numbers = labelled(0)
    labels = form([("cat", "dog", "eel")[k] for k in numbers])
    summary, expected = fed((tokens, labels)).summary(), fed((tokens, numbers)).summary()
    assert summary.classes == tuple(summary.top_positions) == ("cat", "dog", "eel")
    assert {type(name) for name in summary.classes} == {str}
    assert torch.equal(summary.per_class, expected.per_class)
    assert token_concentration(tokens, labels, top_k=2) == pytest.approx(expected.concentration)


def test_strings_survive_merging_saving_and_collections():
    first, second = named(0, without=0), named(1, without=2)
    expected = fed((torch.cat([first[0], second[0]]), first[1] + second[1])).summary()
    assert expected.classes == tuple(NAMES)

    merged, saved, resumed, stepped, file = fed(second), fed(first), fed(labelled(2)), fed(first), io.BytesIO()
    merged.merge_state(saved)
    saved.persistent(True)
    torch.save(saved.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    resumed.update(*second)
    assert stepped(*second) == fed(second).compute()
    collection = MetricCollection({"a": fed(), "b": fed()})
    for batch in (first, second):
        collection.update(*batch)
    for metric in (merged, resumed, stepped, collection["b"]):
        assert repr(metric.summary()) == repr(expected)


def test_one_clip_and_both_forms_of_an_accent():
    batches = [(torch.tensor([[k, 1]]), name) for k, name in enumerate(["é", unicodedata.normalize("NFD", "é"), "e"])]
    assert fed(*batches).summary().classes == ("e", "é")


@pytest.mark.parametrize("missing", [None, float("nan"), 3])
def test_a_string_among_other_labels_is_refused(missing):
    with pytest.raises(ValueError, match=rf"labels\[1\] is {missing}"):
        fed((torch.ones(2, 3), ["a", missing]))


def test_numbers_do_not_join_strings():
    metric = fed(named(0))
    for add in (lambda: metric(*labelled(1)), lambda: metric.merge_state(fed(labelled(1)))):
        with pytest.raises(ValueError, match="all strings or all integers"):
            add()
    assert metric.compute() == fed(named(0)).compute()


def test_strings_across_two_ranks():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    worker = Path(__file__).with_name("label_ranks_worker.py")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address, str(worker)]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": loopback}
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    assert result.stdout.count("agrees") == 2, result.stderr[-4000:]


@pytest.fixture
def table(tmp_path):
    def table(text, encoding="utf-8"):
        for name in ("a.wav", "b.flac"):
            (tmp_path / name).touch()
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return table


@pytest.mark.parametrize(
    ("text", "saved_as", "options"),
    [
        ("file,label\na.wav,café\nb.flac,007", "utf-8", {}),
        ("My clips\r\n\r\nAnimal;FILE\r\n café ;a\r\n;\r\n007;b\r\ncafé;a.wav\r\n", "utf-16", {}),
        ("file,fold,label\na,1,café\nb,2,007", "cp1252", {"encoding": "cp1252"}),
        ("path\tlabel\tkind\na\t1\tcafé\nb\t2\t007", "utf-8-sig", {"file": "Path", "label": "Kind"}),
    ],
)
def test_tables_as_people_save_them(table, tmp_path, text, saved_as, options):
    assert read_labels(table(text, saved_as), **options) == {tmp_path / "a.wav": "café", tmp_path / "b.flac": "007"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na,cat\nb,", "line 3: 'b' has no label"),
        ("file,label\na,cat\na.wav,dog", "line 3: 'a.wav' is labelled both 'cat' and 'dog'"),
        ("file,label\nc,cat", "line 2: 'c' is no audio file"),
        ("file,fold,kind\na,1,cat", r"--label-column.*\['fold', 'kind'\]"),
        ("a,cat\nb,dog", "no header with the columns `file`"),
    ],
)
def test_bad_tables(table, text, message):
    with pytest.raises(ValueError, match=message):
        read_labels(table(text))


@pytest.mark.parametrize("twin", ["Dog", "dog.", "\uff44og"])
def test_labels_that_nearly_match_are_pointed_out(table, twin):
    with pytest.warns(UserWarning, match="so are two classes"):
        assert list(read_labels(table(f"file,label\na,dog\nb,{twin}")).values()) == ["dog", twin]
