"""Under the limits that a process may be given."""

import numpy as np
import pytest
from support import run_python

import hostlink


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    hostlink.save(folder, {str(n): np.full(9, n) for n in range(1100)}, shard_size=72)
    assert len(list(folder.iterdir())) == 1101
    return folder


FEW_DESCRIPTORS = """
import os, resource, numpy as np, hostlink
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
"""


def test_more_shards_than_descriptors_load_save_and_leave_most_to_the_program(shards, tmp_path):
    code = f"""
os.chdir({str(shards)!r})
file = hostlink.open(".")
os.chdir("/")
own = [open("/dev/null") for _ in range(600)]
hostlink.save({str(tmp_path)!r}, hostlink.to_device(dict(file)), shard_size=72)
loaded = hostlink.to_host(hostlink.load({str(tmp_path)!r}))
print(all(loaded[str(n)].tolist() == [n] * 9 for n in range(1100)))
"""
    assert run_python(FEW_DESCRIPTORS + code) == "True\n"


def test_an_entry_reads_the_file_that_was_opened_or_says_that_it_changed(shards, tmp_path):
    code = f"""
import collections, shutil
folder = shutil.copytree({str(shards)!r}, {str(tmp_path / "copy")!r})
file, outcomes = hostlink.open(folder), collections.Counter()
for number, name in enumerate(sorted(os.listdir(folder))):
    shutil.copy(f"{{folder}}/{{name}}", f"{{folder}}/new")
    with open(f"{{folder}}/new", "r+b") as new:
        new.seek(-1, 2), new.write(b"x")
    os.replace(f"{{folder}}/new", f"{{folder}}/{{name}}" if number % 2 else f"{{folder}}/other")
    number % 2 or os.remove(f"{{folder}}/{{name}}")
for name, entry in file.items():
    try:
        outcomes[hostlink.to_host(entry).tolist() == [int(name)] * 9] += 1
    except ValueError as failure:
        outcomes["replaced or removed" in str(failure) and "told"] += 1
print(list(outcomes))
"""
    assert run_python(FEW_DESCRIPTORS + code) == "[True, 'told']\n"
