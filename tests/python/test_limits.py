"""Under the limits that a process may be given."""

import numpy as np
import pytest
from support import compiled, run_python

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


# The emulated device's streams are threads too, and only its name tells what a thread is for. So
# each is started, and one that is refused sleeps for good from the moment that it names itself.
NO_THREADS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>
int refusing, naming;
static _Atomic int verdict;
int pthread_setname_np(void* thread, const char* name) {
  int (*real)(void*, const char*) = dlsym(RTLD_NEXT, "pthread_setname_np");
  if (!refusing) return real(thread, name);
  int allowed = strcmp(name, "hostlink-device") == 0;
  verdict = allowed ? 1 : 2;
  while (!allowed) pause();
  return 0;
}
int pthread_create(void* thread, void* options, void* body, void* argument) {
  int (*real)(void*, void*, void*, void*) = dlsym(RTLD_NEXT, "pthread_create");
  if (!refusing) return real(thread, options, body, argument);
  verdict = 0;
  if (!naming || real(thread, options, body, argument) != 0) return 11;
  while (!verdict) usleep(100);
  return verdict == 1 ? 0 : 11;
}
"""


def test_with_no_thread_to_be_had_the_caller_does_the_work(tmp_path):
    code = f"""
import ctypes, pathlib, time, numpy as np, hostlink
from support import occupy
x = np.random.default_rng(0).integers(0, 99, (3000, 4000), np.int32)
occupy(1, 0)  # The driver starts threads of its own.
ctypes.c_int.in_dll(ctypes.CDLL(None), "naming").value = hostlink.emulated()
refusing = ctypes.c_int.in_dll(ctypes.CDLL(None), "refusing")
refusing.value = 1
time.sleep(0.2)  # An idle emulated stream ends its thread, and must be able to start another.
g, back = hostlink.to_device(x), np.zeros_like(x)
hostlink.copy_async(back, g).wait()
hostlink.save({str(tmp_path)!r}, dict(a=g, b=x), shard_size="50MB")
loads = [hostlink.load({str(tmp_path)!r}, device=each)["a"] for each in (0, "cpu")]
print([np.array_equal(hostlink.to_host(each), x) for each in (g, back, *loads)])
refusing.value = 0
hostlink.to_device(x)
print(any("worker" in each.read_text() for each in pathlib.Path("/proc/self/task").glob("*/comm")))
"""
    library = compiled(tmp_path, "refusing.so", NO_THREADS, "-shared", "-fPIC")
    assert run_python(code, LD_PRELOAD=str(library)) == "[True, True, True, True]\nTrue\n"


@pytest.mark.parametrize("dropped", ["numpy", "torch"])
def test_recycled_memory_is_given_up_for_a_result_that_would_not_fit(dropped):
    pytest.importorskip("torch")
    code = f"""
import resource, numpy, torch, hostlink
def ones(framework, mib):
    return hostlink.to_device(framework.ones(mib << 20, dtype=framework.uint8))
larger = ones({dropped}, 300)
for source in [ones(numpy, 200), ones(torch, 200)]:
    hostlink.to_host(larger)
    mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (100 << 20), -1))
    print(int(hostlink.to_host(source)[-1]))
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    hostlink.trim()
"""
    assert run_python(code) == "1\n1\n"
