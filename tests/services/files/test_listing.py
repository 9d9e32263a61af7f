import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import fsspec
import pytest

from sortal_model.errors import SortalError
from sortal_services.files.listing import list_input_files

LOCAL = fsspec.filesystem("file", auto_mkdir=True)
ICEBERG_METADATA = "metadata/00001-6f1c1f0e-2d5c-4f0e-9a53-0c8f7a1b2c3d.metadata.json"


def create_files(root, *names, filesystem=LOCAL):
    for name in names:
        filesystem.pipe_file(f"{root}/{name}", b"text")


def list_names(root, filesystem=LOCAL):
    return [file.name for file in list_input_files(filesystem, str(root)).files]


@contextmanager
def enforce_file_permissions():
    """Permissions do not apply to root, so root runs the block as `nobody`."""
    user_id = os.geteuid()
    os.seteuid(user_id or 65534)
    try:
        yield
    finally:
        os.seteuid(user_id)


def test_markers_are_skipped_and_other_underscore_names_are_data(location):
    filesystem, root = fsspec.url_to_fs(location) if "://" in location else (LOCAL, location)
    expected = ["_notes.txt", "_other/a.txt", "a/b.txt", "a.txt", "metadata/a.pdf.metadata.json"]
    markers = ["_SUCCESS", "a/_SUCCESS", "_temporary/0/part-0", "_metadata", "_common_metadata"]
    markers += ["_committed_12", "_started_12", "_spark_metadata/0", "_backfill.json", "_backfill.parquet"]
    create_files(root, *expected, *markers, ".git/HEAD", "__MACOSX/a", "a/Thumbs.db", filesystem=filesystem)
    assert list_names(root, filesystem) == list_names(f"{root}/", filesystem) == expected
    [file] = list_input_files(filesystem, f"{root}/a.txt").files
    assert (file.name, file.size) == ("", 4)
    filesystem.pipe_file(f"{root}/a.txt", b"edit")
    assert list_input_files(filesystem, f"{root}/a.txt").files[0].fingerprint != file.fingerprint
    with pytest.raises(SortalError, match="missing does not exist"):
        list_input_files(filesystem, f"{root}/missing")
    create_files(root, "a/table/_delta_log/0.json", filesystem=filesystem)
    with pytest.raises(SortalError, match="a/table is a Delta Lake table"):
        list_input_files(filesystem, root)


def test_links_are_followed_and_no_directory_is_listed_twice(tmp_path):
    create_files(tmp_path, "in/z/a.txt", "outside/b.txt", "sibling.txt")
    links = {
        "linked": "../outside",
        "latest": "z",
        "z/cycle": "..",
        "parent": "..",
        "c.txt": "../sibling.txt",
    }
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(target)
    (tmp_path / "root").symlink_to("in")
    for root in ("in", "root"):
        assert list_names(tmp_path / root) == ["c.txt", "linked/b.txt", "z/a.txt"]


def test_dangling_links_are_reported_and_the_other_files_are_listed(tmp_path):
    create_files(tmp_path, "a.txt")
    for name, target in {"dangling": "missing", "loop": "loop", ".#lock": "missing"}.items():
        (tmp_path / name).symlink_to(target)
    files, errors = list_input_files(LOCAL, str(tmp_path))
    assert [file.name for file in files] == ["a.txt"]
    assert errors == [
        f"cannot read {tmp_path}/dangling, a link to missing: No such file or directory",
        f"cannot read {tmp_path}/loop, a link to loop: Too many levels of symbolic links",
    ]


def test_an_unreadable_subdirectory_is_reported():
    with tempfile.TemporaryDirectory() as root:  # only its owner can reach `tmp_path`
        create_files(root, "a.txt", "private/b.txt")
        Path(root).chmod(0o755)
        Path(root, "private").chmod(0)
        with enforce_file_permissions():
            files, errors = list_input_files(LOCAL, root)
            with pytest.raises(SortalError, match="private: Permission denied"):
                list_input_files(LOCAL, f"{root}/private")
    assert [file.name for file in files] == ["a.txt"]
    assert errors == [f"cannot read {root}/private: Permission denied"]


@pytest.mark.parametrize(
    ("log_file", "data_directory", "table_format"),
    [
        ("_delta_log/00000000000000000000.json", "year=2026/month=3", "Delta Lake"),
        (".hoodie/hoodie.properties", "year=2026", "Apache Hudi"),
        (ICEBERG_METADATA, "data", "Apache Iceberg"),
        ("metadata/v2.gz.metadata.json", "data/year=2026", "Apache Iceberg"),
    ],
)
def test_a_table_format_is_refused_by_name_at_any_depth(tmp_path, log_file, data_directory, table_format):
    create_files(table := tmp_path / "lake/tickets", log_file, f"{data_directory}/part-0.parquet")
    for root in (tmp_path, table, table / data_directory):
        with pytest.raises(SortalError, match=f"lake/tickets is an? {table_format} table.* to Parquet"):
            list_input_files(LOCAL, str(root))
