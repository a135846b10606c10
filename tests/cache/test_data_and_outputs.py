"""Which files count as a step's data, and how its outputs are kept apart and checked."""

import shutil

import pytest

from kubeflow_adapter.cache import data, outputs
from kubeflow_adapter.files import matching
from kubeflow_adapter.files.local import LocalFiles
from tests.support.workspace import PLAIN, output_of

FILES = ("day-1/a.csv", "day-1/.b.csv", "day-1/deep/c.csv", "day-2/d.txt", ".day-3/e.csv", "odd[1]/f.csv")


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def digests(folder):
    found = data.digests_of(LocalFiles().tree(str(folder)), None)
    return {path.removeprefix(str(folder)): value for path, value in found.items()}


@pytest.mark.parametrize(
    ("base", "pattern", "expected"),
    [
        ("day-*", "*.csv", ["day-1/.b.csv", "day-1/a.csv"]),
        ("day-[2]", "*", ["day-2/d.txt"]),
        ("", "*/?.csv", [".day-3/e.csv", "day-1/a.csv", "odd[1]/f.csv"]),
        ("day-1", "**.csv", ["day-1/.b.csv", "day-1/a.csv", "day-1/deep/c.csv"]),
        ("day-1", "**/c.csv", ["day-1/deep/c.csv"]),
        ("odd[1]", "*", ["odd[1]/f.csv"]),
        ("absent", "*", []),
    ],
)
def test_wildcards_match_what_beam_reads(tmp_path, base, pattern, expected):
    write(tmp_path, FILES)
    assert matching(str(tmp_path / base), [pattern]) == [str(tmp_path / name) for name in expected]


def test_empty_folders_count_and_loops_of_links_end(tmp_path):
    write(tmp_path, [f"{number}/file" for number in range(12)])
    for number in range(12):
        for other in range(12):
            (tmp_path / f"{number}/to-{other}").symlink_to(f"../{other}")
    before = digests(tmp_path)
    assert sum(name.endswith("file") for name in before) == 12
    (tmp_path / "cats").mkdir()
    assert set(digests(tmp_path)) - set(before) == {"/cats/"}


def test_many_files_have_one_digest_wherever_they_are(tmp_path):
    write(tmp_path / "here", [f"{number % 7}/{number}" for number in range(600)])
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert digests(tmp_path / "here") == digests(tmp_path / "there")
    assert list(digests(tmp_path / "here")) == ["/**"]
    (tmp_path / "there/0/7").rename(tmp_path / "there/1/7")
    assert digests(tmp_path / "here") != digests(tmp_path / "there")


@pytest.mark.parametrize("count", [3, 1200])
def test_every_output_file_is_checked(tmp_path, count):
    write(tmp_path, names := [f"shard-{number}" for number in range(count)])
    published = outputs.inventory([str(tmp_path)])
    for name in names[:3]:
        assert outputs.first_changed(published) is None
        (tmp_path / name).write_text("")
        assert outputs.first_changed(published).startswith(str(tmp_path))
        write(tmp_path, [name])


@pytest.mark.thorough
def test_a_wildcard_in_the_base_counts_and_a_new_span_is_not_lost_data(empty):
    empty.write("data/day-1/span-1/a.csv", rows := "x\n1\n2\n3\n4\n5\n6\n")
    empty.pipeline("""
        def create():
            spans = tfx.proto.Input(splits=[{"name": "all", "pattern": "span-{SPAN}/*"}])
            return pipeline_of(
                tfx.components.CsvExampleGen(input_base="data/day-*/span-1").with_id("Days"),
                tfx.components.CsvExampleGen(input_base="data/day-1", input_config=spans).with_id("Spans"),
            )
    """)
    empty.run()
    empty.write("data/day-2/span-1/a.csv", rows)
    empty.write("data/day-1/span-2/a.csv", rows)
    assert [step["reason"] for step in empty.run().steps.values()] == [
        "data data/day-2/span-1/a.csv is new",
        "data data/day-1/span-2/a.csv is new",
    ]
    assert not empty.run().computed


def test_two_stores_never_take_each_others_folders_whatever_digits_the_root_has(toy):
    def model(store, rate):
        options = ("--root", "runs/4th", "--store", store, "--until", "Train", "--param", f"rate={rate}")
        return output_of(toy.run(*options, pipeline=PLAIN).steps["Train"])

    first = model("a.sqlite", 0.2)
    shutil.rmtree(first)
    assert model("b.sqlite", 0.4) != first
    assert (model("a.sqlite", 0.2) / "Format-Serving/score").read_text() == "13.0"
    assert [folder.name for folder in (toy / "runs").iterdir()] == ["4th"]
