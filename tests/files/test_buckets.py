"""Files in a bucket, and their local copies, against a real SeaweedFS and an emulator of Google's storage."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kubeflow_adapter.cache import data, outputs
from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.files import exists, file_system_for, is_out_of_order, staging
from kubeflow_adapter.files.buckets import transfer
from kubeflow_adapter.files.buckets.cloud import Object
from kubeflow_adapter.files.buckets.objects import Listing
from kubeflow_adapter.files.buckets.place import Place
from tests.support import clouds, servers

pytestmark = pytest.mark.xdist_group("s3")
bucket, relay = clouds.bucket, clouds.relay

FILES = ["a.csv", "a.csv.bak", "d[1]/x.csv", "span-1/train/x.csv", "span-1/eval/.y", "span-12/train/é +%.csv"]


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def test_a_bucket_answers_as_a_folder_with_the_same_files_does(bucket, tmp_path):
    local, remote = str(tmp_path / "data"), f"{bucket.url}/data"
    for name in FILES:
        bucket.write(f"data/{name}", name)
        Path(local, name).parent.mkdir(parents=True, exist_ok=True)
        Path(local, name).write_bytes(name.encode())
    Path(local, "empty").mkdir()
    for marker in ("data/", "data/span-1/", "data/empty/", "data/span-12_$folder$"):
        bucket.write(marker)
    bucket.write("data-2/a.csv", "a neighbour")

    def sizes_under(path):
        system = file_system_for(path)
        return {file.removeprefix(path): system.version(file)[0] for file in system.tree(path).files}

    def answers(base):
        for rest in ("", "/", "/a.csv", "/a", "/span-1", "/empty", "/d[1]", "/nothing"):
            path = base + rest
            yield (
                exists(path),
                file_system_for(path).is_folder(path),
                file_system_for(base).bytes_under(base),
                sizes_under(path),
            )
        searches = [
            ("", p) for p in ("*", "a.csv", "*.csv", "span-1", "span-*/train/*", "**/*.csv", "./*/eval/", "no*")
        ]
        for rest, pattern in [*searches, ("/span-?", "*"), ("/d[1]", "*")]:
            tree = file_system_for(base).tree(base + rest, [pattern])
            for paths in (tree.files, tree.folders, file_system_for(base).glob(base, pattern)):
                yield pattern, sorted(path.removeprefix(base) for path in paths)

    assert list(answers(remote)) == list(answers(local))
    for url in (remote, remote.replace("s3:", "minio:") + "/"):
        with bucket.files.local_copy(url) as copy:
            assert contents(copy) == contents(local)
    with bucket.files.local_copy(f"{remote}/span-?", ["train/*"]) as copy:
        assert [name for name, text in contents(Path(copy).parent).items() if text] == ["span-1/train/x.csv"]
    with bucket.files.local_copy(f"{remote}/a.csv") as file, bucket.files.local_copy(f"{remote}/nothing") as nothing:
        assert (Path(file).name, Path(file).read_text(), os.path.lexists(nothing)) == ("a.csv", "a.csv", False)


def test_a_rewrite_of_the_same_size_changes_the_digest_and_the_copy(bucket):
    seen = []
    for text in ("1", "2", "1"):
        bucket.write("data/x", text)
        with bucket.files.local_copy(f"{bucket.url}/data") as copy:
            assert Path(copy, "x").read_text() == text
        seen.append(data.folder_digest(f"{bucket.url}/data", None))
    assert seen[0] == seen[2] != seen[1]
    url = f"{bucket.url}/data/x"
    assert data.digests_of(bucket.files.tree(f"{bucket.url}/data"), None) == {url: data.content_digest(url, None)}


@pytest.mark.thorough
def test_a_folder_of_many_files_costs_a_request_for_each_thousand(bucket, relay):
    url = f"{bucket.url}/many"
    with bucket.files.written_to(url) as path:
        os.mkdir(path)
        for number in range(1100):
            Path(path, f"{number:04}").write_text("x")
    published = outputs.inventory([url])
    relay.requests.clear()
    before = data.folder_digest(url, None)
    assert (outputs.first_changed(published), len(relay.requests), published[url]["count"]) == (None, 4, 1100)
    bucket.delete("many/1099")
    assert outputs.first_changed(published) == url
    assert data.folder_digest(url, None) != before
    file_system_for(url).remove(url)
    assert bucket.keys() == []


def test_what_a_block_leaves_is_uploaded_and_needs_no_download(bucket, relay, monkeypatch, tmp_path):
    large = os.urandom(17 * 2**20)
    with bucket.files.written_to(f"{bucket.url}/out") as path:
        assert not os.path.exists(path)
        Path(path, "assets").mkdir(parents=True)
        Path(path, "weights").write_bytes(large)
        written = contents(path)
    with bucket.files.written_to(f"{bucket.url}/file") as path:
        Path(path).write_text("one")
    with bucket.files.written_to(f"{bucket.url}/link") as path:
        (tmp_path / "elsewhere").write_text("two")
        os.symlink(tmp_path / "elsewhere", path)
    with bucket.files.written_to(f"{bucket.url}/nothing"):
        pass
    with pytest.raises(ZeroDivisionError), bucket.files.written_to(f"{bucket.url}/failed") as path:
        Path(path).write_text(str(1 / Path(path).write_text("")))
    assert (bucket.keys(), bucket.read("link")) == (["file", "link", "out/assets/", "out/weights"], b"two")
    with bucket.files.local_copy(f"{bucket.url}/out") as copy:
        assert contents(copy) == written and not relay.downloads()
    monkeypatch.setenv(staging.FOLDER_VARIABLE, str(tmp_path / "another machine"))
    with bucket.files.local_copy(f"{bucket.url}/out") as copy:
        assert contents(copy) == written and relay.downloads()


def test_a_loop_of_links_ends_and_a_server_that_refuses_batches_can_delete(bucket, relay):
    with bucket.files.written_to(f"{bucket.url}/out") as path:
        Path(path, "a").mkdir(parents=True)
        Path(path, "a/x").write_text("1")
        Path(path, "a/up").symlink_to(path)
        Path(path, "b").symlink_to("a")
    assert bucket.keys() == ["out/a/x", "out/b/x"]
    bucket.write("out-2/x")
    relay.interfere = lambda request: 400 if request.query == "delete" else None
    bucket.files.remove(f"{bucket.url}/out")
    assert bucket.keys() == ["out-2/x"]


def test_an_object_whose_key_leads_out_of_its_folder_is_refused(bucket, tmp_path):
    listing = Listing({"../x": Object(1, "", 0)})
    with pytest.raises(BadInput, match="cannot be the path of a local file"):
        transfer.download(Place.at(f"{bucket.url}/data"), listing, str(tmp_path / "copy"))


def test_those_who_want_a_copy_at_once_download_it_once(bucket, relay):
    bucket.write("data/x", "1")
    together = threading.Barrier(4)

    def read(_):
        together.wait()
        with bucket.files.local_copy(f"{bucket.url}/data") as copy:
            return Path(copy, "x").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read, range(4))) == {"1"}
    assert relay.downloads() == ["data/x"]


def test_a_copy_that_a_step_has_edited_is_not_handed_on(bucket):
    bucket.write("data/x", "1")
    with bucket.files.local_copy(f"{bucket.url}/data") as first:
        Path(first, "x").write_text("2")
        with bucket.files.local_copy(f"{bucket.url}/data") as second:
            assert (contents(first), contents(second)) == ({"x": b"2"}, {"x": b"1"})


def test_an_object_that_changes_during_its_download_is_not_kept(bucket, relay):
    bucket.write("data/x", "1")
    relay.interfere = lambda request: bucket.write("data/x", "2") if request.is_download else None
    with pytest.raises(AdapterError, match="changed while"), bucket.files.local_copy(f"{bucket.url}/data"):
        pass
    assert not list(bucket.staging.iterdir())


def test_the_limit_removes_the_least_recently_used_copies_but_none_in_use(bucket, monkeypatch):
    monkeypatch.setenv(staging.LIMIT_VARIABLE, "3.5Ki")
    for name, size in {"held": 1024, "a": 1024, "b": 1024, "c": 1024, "huge": 9000}.items():
        bucket.write(name, b"x" * size)
    (bucket.staging / "not ours").mkdir(parents=True)

    def kept():
        return {path.name for path in bucket.staging.glob("*/files/*")}

    with bucket.files.local_copy(f"{bucket.url}/held"):
        for name in "abac":
            with bucket.files.local_copy(f"{bucket.url}/{name}"):
                pass
        assert kept() == {"held", "a", "c"}
        with bucket.files.local_copy(f"{bucket.url}/huge"):
            assert kept() == {"held", "huge"}
        assert kept() == {"held"}
    assert (bucket.staging / "not ours").exists()


def test_a_brief_outage_is_waited_out_and_a_long_one_is_named(bucket, relay, monkeypatch):
    faults = [503, 0, 500]
    relay.interfere = lambda request: faults.pop() if faults and request.is_upload else None
    with bucket.files.written_to(f"{bucket.url}/file") as path:
        Path(path).write_text("whole")
    assert (bucket.read("file"), faults) == (b"whole", [])

    monkeypatch.setenv("KUBEFLOW_ADAPTER_S3_PATIENCE", "0")
    relay.interfere = lambda request: 503 if request.key == "out/b" else None
    with (
        pytest.raises(ServiceAway, match="does not answer") as away,
        bucket.files.written_to(f"{bucket.url}/out") as path,
    ):
        os.mkdir(path)
        for name in "ab":
            Path(path, name).write_text(name)
    assert bucket.keys() == ["file"] and is_out_of_order(bucket.url, str(away.value))


def test_it_needs_no_tensorflow_nor_the_other_clouds_library_and_nothing_crosses_a_fork(bucket):
    bucket.write("data/x", "1")
    program = f"""if True:
        import os, sys, threading
        from kubeflow_adapter.files import file_system_for
        from kubeflow_adapter.files.buckets.clouds import cloud_of
        from kubeflow_adapter.files.buckets.place import Place
        import kubeflow_adapter.cli

        libraries = {{"s3": "botocore", "gs": "google.cloud.storage"}}
        for scheme in ("s3", "minio", "gs"):
            file_system_for(url := scheme + "://bucket/root").check_url(url)
        with file_system_for(".").local_copy("."):
            assert not sys.modules.keys() & libraries.values()
        with file_system_for("{bucket.url}").local_copy("{bucket.url}/data") as copy:
            assert os.listdir(copy) == ["x"] and threading.active_count() == 1
        assert sys.modules.keys() & libraries.values() == {{libraries["{bucket.url[:2]}"]}}
        parents = cloud_of(place := Place.at("{bucket.url}"))
        if not os.fork():
            os._exit(cloud_of(place) is parents)
        assert os.wait()[1] == 0 and "tensorflow" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True, cwd=servers.REPOSITORY)
    if bucket.url.startswith("gs"):  # It needs no extra.
        subprocess.run([servers.peer("base"), "-c", program], check=True, cwd=servers.REPOSITORY)
