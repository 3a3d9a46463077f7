"""Files that pyarrow, pandas and datasets write give the examples of their JSON Lines twins."""

import json
import os
import random
import subprocess

import datasets
import pandas
import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest
from conftest import PROGRAM

CHAT = "{{ tools | tojson }}{% for m in messages %}{{ m | tojson }}{% endfor %}"
PAIRS = [
    {"input": 'a, "b"\nc;', "output": "007"},
    {"input": " é😀\t", "output": "1e3"},
    {"input": "NA", "output": "true"},
]
CALL = {"function": {"name": "f", "arguments": {"x": 0.1}}}
MIXED = [
    {"messages": [{"role": "user", "content": "u"}, {"role": "assistant", "content": "a"}]},
    {
        "messages": [
            {"role": "user", "content": "u"},
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
        ],
        "tools": [{"name": "f"}, {"name": "g", "strict": True}],
    },
    {"input_ids": [1, 2, 3], "labels": [-100, 2, 3]},
]


def examples_in(braid, source, *options):
    data = {
        "chat_template": CHAT,
        "train_ds": {"file_names": [source]},
        "validation_ds": {"file_names": [source]},
    }
    (braid.folder / "run.yaml").write_text(json.dumps({"model": {"data": data}}))
    return braid("inspect", "run.yaml", "--json", *options).stdout


WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path),
    "b.csv": lambda frame, path: frame.to_csv(path, sep=";", index=False, encoding="utf-8-sig"),
    "c.tsv": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16", lineterminator="\r\n"),
    "d.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "e.parquet": lambda frame, path: frame.astype("category").to_parquet(
        path, index=True, compression="zstd"
    ),
    "f.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=1, compression="brotli"),
    "g.arrow": lambda frame, path: frame.to_feather(path, chunksize=2),
}


@pytest.mark.parametrize("name", WRITERS)
def test_what_pandas_writes(braid, name):
    WRITERS[name](pandas.DataFrame(PAIRS), braid.folder / name)
    assert examples_in(braid, name) == examples_in(braid, braid.write_lines("twin.jsonl", PAIRS))


def test_nested_records_with_gaps(braid):
    table = pyarrow.Table.from_struct_array(pyarrow.array(MIXED))
    pyarrow.parquet.write_table(table, braid.folder / "mixed.parquet")
    assert examples_in(braid, "mixed.parquet") == examples_in(braid, braid.write_lines("twin.jsonl", MIXED))


def test_a_folder_that_datasets_saved_gives_each_split_its_own(braid):
    splits = {"train": PAIRS[:2], "test": PAIRS[2:]}
    saved = datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()})
    saved.save_to_disk(braid.folder / "saved")
    for split, rows in zip(("train", "validation"), splits.values(), strict=True):
        twin = examples_in(braid, braid.write_lines("twin.jsonl", rows))
        assert examples_in(braid, "saved", "--split", split) == twin


def test_a_damaged_file_is_refused_by_name(braid):
    pandas.DataFrame(PAIRS).to_parquet(braid.folder / "cut.parquet")
    os.truncate(braid.folder / "cut.parquet", 100)
    with pytest.raises(AssertionError, match="cut.parquet cannot be read as Parquet"):
        examples_in(braid, "cut.parquet")


def test_a_stream_that_is_cut_after_a_batch_is_refused(braid):
    table = pyarrow.Table.from_pylist(PAIRS)
    path = braid.folder / "stream.arrow"
    with path.open("wb") as file, pyarrow.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table.slice(0, 2))
        after_batch = file.tell()
        writer.write_table(table.slice(2))
    whole = path.read_bytes()
    assert examples_in(braid, path.name) == examples_in(braid, braid.write_lines("twin.jsonl", PAIRS))
    for contents, reason in ((whole[:after_batch], "cut short"), (whole + whole, "more follows")):
        path.write_bytes(contents)
        with pytest.raises(AssertionError, match=reason):
            examples_in(braid, path.name)


def test_tools_that_a_table_padded_with_nulls(braid):
    def chat(name):
        tool = {"name": "f", "parameters": {"properties": {name: {"type": "string"}}}}
        call = {"function": {"name": "f", "arguments": {name: "x"}}}
        turns = [{"role": "user", "content": "u"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
        return {"messages": turns, "tools": [tool]}

    chats = [chat("city"), chat("day")]
    datasets.Dataset.from_list(chats).to_parquet(braid.folder / "chats.parquet")
    assert examples_in(braid, "chats.parquet") == examples_in(braid, braid.write_lines("twin.jsonl", chats))


def test_memory_does_not_grow_with_a_parquet_corpus(braid):
    def peak_bytes(documents):
        words = random.Random(0)
        texts = [words.randbytes(2000).hex() for _ in range(documents)]
        pyarrow.parquet.write_table(
            pyarrow.table({"text": texts}), braid.folder / "corpus.parquet"
        )  # one row group
        command = [
            PROGRAM,
            "preprocess",
            "--input",
            "corpus.parquet",
            "--tokenizer",
            "bytes",
            "--output-prefix",
            "p",
            "--overwrite",
        ]
        # A child's peak starts at its parent's, so a small program stands between the two.
        timed = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *command, "--workers", "2"],
            cwd=braid.folder,
            capture_output=True,
            check=True,
        )
        assert (braid.folder / "p_text_document.bin").stat().st_size == documents * 4000 * 2
        return int(timed.stderr.split()[-1]) * 1024

    small, large = peak_bytes(5_000), peak_bytes(50_000)
    print(f"peak memory: {small / 1e6:.0f} MB for 20 MB of text, and {large / 1e6:.0f} MB for 200 MB")
    assert large - small < 20e6
