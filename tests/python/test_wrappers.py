"""What `hostlink run` and `hostlink trace` must leave as it is."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from command_support import COMMAND, hostlink_command, sending
from support import compiled, framework, needs_gpu

both = pytest.mark.parametrize("wrapper", ["run", "trace"])


@both
@pytest.mark.parametrize("separator", [["--"], []])
def test_arguments_streams_and_status_pass_through(wrapper, separator):
    arguments = ["", "--json", "--", "-o", "a b", "[1,2]", "++", "--help", b"\xff\n"]
    script = 'printf "%s|" "$@"; cat; echo own >&2; exit 42'
    result = hostlink_command(
        wrapper, "--json", *separator, "sh", "-c", script, "sh", *arguments, input=b"in\0"
    )
    assert result.returncode == 42
    assert result.stdout == b"".join(os.fsencode(each) + b"|" for each in arguments) + b"in\0"
    own, report = result.stderr.split(b"\n", 1)
    assert own == b"own"
    report = json.loads(report)
    assert (report["schema_version"], report["command"], report["child"]["exit_status"]) == (
        1,
        wrapper,
        42,
    )


@both
def test_the_child_inherits_no_descriptor_signal_state_or_lost_preload(wrapper):
    command = [
        "sh",
        "-c",
        "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; echo ${LD_PRELOAD%%:*}",
    ]

    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    options = {"env": {**os.environ, "LD_PRELOAD": "libm.so.6"}, "preexec_fn": prepare}
    plain = subprocess.run(command, capture_output=True, **options)
    assert hostlink_command(wrapper, "--", *command, **options).stdout == plain.stdout
    assert plain.stdout.endswith(b"libm.so.6\n")


@both
@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_child_and_one_that_kills_it_kills_the_wrapper(wrapper, sent):
    for handling, status in ((f"trap 'exit 7' {int(sent)}", 7), (":", -sent)):
        script = f"{handling}; echo ready; for i in $(seq 600); do sleep 0.05; done"
        with subprocess.Popen(
            [COMMAND, wrapper, "--", "sh", "-c", script],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # A shell's background job, as these tests may be, starts with SIGINT ignored.
            preexec_fn=lambda: signal.signal(sent, signal.SIG_DFL),
        ) as started:
            assert started.stdout.readline() == b"ready\n"
            started.send_signal(sent)
            assert started.wait(20) == status
            assert f"hostlink {wrapper}:".encode() in started.stderr.read()


COUNTING = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN, signal.SIGRTMIN + 1])
print("ready", flush=True)
signal.sigwait([signal.SIGRTMIN + 1])
print(len(list(iter(lambda: signal.sigtimedwait([signal.SIGRTMIN], 0), None))))
"""


def to_those_whose_command_has(text):
    def send(wrapper, sent):
        children = Path(f"/proc/{wrapper}/task/{wrapper}/children").read_text().split()
        for each in [wrapper, *map(int, children)]:
            if text in Path(f"/proc/{each}/cmdline").read_bytes():
                os.kill(each, sent)

    return send


@both
@pytest.mark.parametrize(
    ("first", "send"),
    [
        ("", os.killpg),
        ("", os.kill),
        ("", to_those_whose_command_has(b"sigwait")),
        ("", to_those_whose_command_has(os.fsencode(COMMAND))),
        ("import os; os.setsid()", os.killpg),
    ],
    ids=["group", "wrapper", "by the command", "by the wrapper's name", "a group that it has left"],
)
def test_a_signal_arrives_once(wrapper, first, send):
    """Real-time signals queue, so that none hides another, and the lower is passed on first."""
    command = [COMMAND, wrapper, "--", sys.executable, "-c", first + COUNTING]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as started:
        assert started.stdout.readline() == b"ready\n"
        send(started.pid, signal.SIGRTMIN)
        started.send_signal(signal.SIGRTMIN + 1)
        assert started.communicate(timeout=20)[0] == b"1\n"
    with pytest.raises(ProcessLookupError):
        os.killpg(started.pid, 0)


@both
def test_killing_the_wrapper_ends_the_child(wrapper):
    command = [COMMAND, wrapper, "--", "sh", "-c", "echo ready; exec sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as started:
        started.stdout.readline()
        started.kill()
        started.communicate(timeout=20)


@both
def test_bad_input_is_named_before_anything_runs(wrapper, tmp_path):
    kept, ran = tmp_path / "kept", tmp_path / "ran"
    kept.write_text("old")
    for arguments, status, cause in (
        ([], 2, "Give a command"),
        (["--"], 2, "Give a command"),
        (["--jsn", "--", "touch", ran], 2, "--jsn"),
        (
            ["-o", kept, "--", "no-such-command"],
            127,
            '"no-such-command": the command was not found',
        ),
        (["-o", tmp_path / "new", "--", kept], 126, "Permission denied"),
        (["-o", tmp_path / "absent" / "report", "--", "touch", ran], 1, "No such file"),
    ):
        result = hostlink_command(wrapper, *arguments, text=True)
        assert (result.returncode, result.stdout) == (status, "")
        assert cause in result.stderr
    assert os.listdir(tmp_path) == ["kept"]
    assert kept.read_text() == "old"
    full = hostlink_command(wrapper, "-o", "/dev/full", "--", "true", text=True)
    assert full.returncode == 1
    assert "No space left" in full.stderr


@both
def test_a_report_to_a_file_replaces_it_and_says_that_there_was_no_cuda(wrapper, tmp_path):
    (tmp_path / "report").write_text("old" * 1000)
    result = hostlink_command(wrapper, "--output", tmp_path / "report", "--", "true")
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    report = (tmp_path / "report").read_text()
    assert ("handled 0 B" if wrapper == "run" else "No process started CUDA") in report
    assert "old" not in report


def test_run_works_from_a_folder_that_the_loader_cannot_name(tmp_path):
    moved = shutil.copytree(COMMAND.parents[1], tmp_path / "my env: 1")
    result = subprocess.run(
        [moved / "bin/hostlink", "run", "--", "cat", "/proc/self/maps"],
        capture_output=True,
        text=True,
    )
    assert "my env: 1/lib/libhostlink_preload.so" in result.stdout
    assert "libstdc++" not in result.stdout


@both
def test_a_program_that_has_address_sanitizer_starts(wrapper, tmp_path):
    code = "int main(int count, char** _) { char one[1] = {5}; return one[count - 1]; }"
    program = compiled(tmp_path, "checked", code, "-fsanitize=address")
    own = {"env": {**os.environ, "ASAN_OPTIONS": "exitcode=9:detect_leaks=0"}}
    assert hostlink_command(wrapper, "--", program, **own).returncode == 5
    assert hostlink_command(wrapper, "--", program, "overrun", **own).returncode == 9


def test_run_keeps_a_programs_own_stand_in_for_dlsym(tmp_path):
    code = "#include <stdio.h>\nvoid* dlsym(void* in, const char* name) { puts(name); return 0; }"
    library = compiled(tmp_path, "libown.so", code, "-shared", "-fPIC")
    code = 'void* dlsym(void*, const char*); int main() { return dlsym(0, "puts") != 0; }'
    result = hostlink_command("run", "--", compiled(tmp_path, "asking", code, library))
    assert (result.returncode, result.stdout) == (0, b"puts\n")


def test_trace_refuses_to_displace_another_profiler():
    result = hostlink_command(
        "trace", "--", "true", env={**os.environ, "CUDA_INJECTION64_PATH": "/nsys.so"}
    )
    assert result.returncode == 1
    assert b"Another profiler is already attached" in result.stderr


def test_trace_says_that_cupti_is_missing():
    inject = (
        "import ctypes, os; ctypes.CDLL(os.environ['CUDA_INJECTION64_PATH']).InitializeInjection()"
    )
    result = hostlink_command(
        "trace",
        "--",
        sys.executable,
        "-c",
        inject,
        env={**os.environ, "HOSTLINK_CUPTI": "/absent.so"},
    )
    assert result.returncode == 0
    assert b"CUPTI cannot be loaded" in result.stderr


def test_trace_adds_up_children_and_reports_after_a_crash(tmp_path):
    records = b'process 1000 a "b" \xff\nname 0 k"\\\n'
    records += b"kernel 2000 5000 0 7 0\ncopy 6000 9000 0 7 upload pinned 12345 1\n"
    child = sending(records + b"end\n")
    parent = sending(records, f"import subprocess; subprocess.run({child!r}); os.abort()")
    result = hostlink_command("trace", "--json", "--timeline", tmp_path / "timeline", "--", *parent)
    assert result.returncode == -signal.SIGABRT
    report = json.loads(result.stderr)
    assert [each["complete"] for each in report["processes"]] == [False, True]
    assert report["processes"][0]["command"] == 'a "b" \ufffd'
    assert [(each["count"], each["bytes"]) for each in report["copies"]] == [(2, 24690)]
    events = json.loads((tmp_path / "timeline").read_text())["traceEvents"]
    kernels = [each for each in events if each.get("cat") == "kernel"]
    assert [(each["name"], each["ts"], each["dur"]) for each in kernels] == [('k"\\', 1, 3)] * 2
    assert len({each["pid"] for each in kernels}) == 2


def test_trace_does_not_wait_for_a_process_that_outlives_the_command():
    stay = "os.fork() or (os.close(1), os.close(2), s.recv(1))"
    result = hostlink_command("trace", "--", *sending(b"process 1 daemon\n", stay))
    assert b"outlived the command" in result.stderr


ROUND_TRIPS = {
    "torch": "import torch; g = torch.from_numpy(x).to('cuda', non_blocking=True); "
    "x[:] = 0; y = (g + 1).cpu().numpy()",
    "cupy": "import cupy; g = cupy.empty_like(x); g.set(x); x[:] = 0; y = (g + 1).get()",
    "jax": "import jax; g = jax.device_put(x).block_until_ready(); x[:] = 0; y = np.asarray(g + 1)",
}


@needs_gpu
@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_run_changes_no_result_of_a_framework(name, tmp_path):
    framework(name)
    code = (
        "import numpy as np; x = np.arange(20_000_001, dtype=np.int32); expected = x + 1; "
        f"{ROUND_TRIPS[name]}; assert np.array_equal(y, expected)"
    )
    result = hostlink_command(
        "run", "--json", "-o", tmp_path / "report", "--", sys.executable, "-c", code
    )
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "report").read_text())
    # JAX stages through pinned memory of its own.
    seen = report["handled"]["bytes"] + (
        report["passed"]["not_pageable"]["bytes"] if name == "jax" else 0
    )
    assert seen >= 2 * 80_000_004
