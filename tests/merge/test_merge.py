# SPDX-License-Identifier: LGPL-2.1-or-later
"""cowshm run --merge with real loaders and a real server, and cowshm.merge()."""

import http.client
import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

SOURCE = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(SOURCE / "tests/preload"))
import loaders  # noqa: E402

BUILD = Path(os.environ["builddir"]).resolve()  # noqa: SIM112
TOOL = BUILD / "cowshm"
MERGE = [TOOL, "run", "--merge"]
MIB = loaders.MIB

pytestmark = pytest.mark.skipif(
    not (BUILD / "python/cowshm").exists(),
    reason="the Python package is not built: that needs Python's headers and no sanitizer",
)


@pytest.fixture
def env(tmp_path, monkeypatch):
    """Each test has a region named merge of its own."""
    monkeypatch.setenv("COWSHM_DIR", str(tmp_path))
    monkeypatch.delenv("COWSHM_REGION", raising=False)
    return loaders.environment(BUILD, tmp_path)


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done


def python(code, prefix, env, *args):
    return call(*prefix, sys.executable, "-c", textwrap.dedent(code), *args, env=env)


def need(module):
    if not importlib.util.find_spec(module):
        pytest.skip(f"{module} is not installed")


@pytest.mark.parametrize("name", ["npy", "faiss", "npz", "joblib", "torch"])
def test_programs_that_load_at_once_hold_one_copy_and_free_it(name, env, tmp_path):
    need(name if name[0] != "n" else "numpy")
    path = tmp_path / name
    with loaders.workers(name, path, env=env, count=1) as plain:
        plain.ask(f"save {60 * MIB}")
        plain.ask("load")
        expected = plain.ask("digest")
    # Importing torch takes seconds.
    count = 2 if name == "torch" else 4
    with loaders.workers(name, path, MERGE, env=env, count=count) as workers:
        empty = workers.memory()
        workers.ask("load")
        assert workers.memory() - empty < 1.25 * path.stat().st_size
        assert workers.ask("digest") == count * expected
    assert call(TOOL, "ls", "--quiet").stdout == ""


def test_ls_top_and_the_report_say_what_is_saved_and_what_is_not(env, tmp_path):
    path = tmp_path / "weights"
    size = loaders.make("npy", path, 32 * MIB)
    with loaders.workers("npy", path, MERGE, env=env, count=3) as workers:
        workers.ask("load")
        workers.ask("digest")
        workers.ask("double", slice(1))
        regions, listing, frame = (
            json.loads(call(TOOL, *args, "--json").stdout)
            for args in (["ls"], ["ls", "merge"], ["top", "merge", "-n1"])
        )
        for report in (regions["regions"][0]["merging"], listing["merging"], frame):
            assert report["saved"] == pytest.approx(2 * size, rel=0.02)
            assert report["unmerged"][0]["size"] == pytest.approx(size, rel=0.05)
            assert "cow_merge_all" in report["unmerged"][0]["reason"]
        for args in (["ls"], ["ls", "merge"], ["top", "merge", "-n1"]):
            text = call(TOOL, *args).stdout
            assert re.search(r"save[sd] 6[34]\.\d MiB", text) and "cow_merge_all" in text
        code = "import numpy, sys; x = numpy.load(sys.argv[1]); y = x * 2"
        report = python(code, [*MERGE, "--report"], env, path).stderr
    rows = dict(re.findall(r"^cowshm: (\w+) +\d+ blocks +(\d+)", report, re.M)[::-1])
    assert int(rows["saved"]) == pytest.approx(32, abs=1)
    assert re.search(r"^cowshm: unmerged .* 3\d\.\d MiB .*cow_merge_all", report, re.M)


def test_run_inside_a_run_has_one_preload_and_its_own_choice(env):
    show = ["sh", "-c", 'echo "$COWSHM_MERGE $COWSHM_REGION $LD_PRELOAD"']
    merging, plain = (f"{BUILD}/.libs/libcowshm-{name}.so" for name in ("merge", "preload"))
    assert call(*MERGE, *MERGE, *show).stdout.split() == ["1", "merge", merging]
    assert call(*MERGE, "--region", "ours", TOOL, "run", *show).stdout.split() == ["ours", plain]


def test_without_merge_nothing_stands_in_front_of_copies_and_reads():
    symbols = call("nm", "-D", "--defined-only", BUILD / ".libs/libcowshm-preload.so").stdout
    assert " malloc" in symbols and not re.search(r" (memcpy|memmove|read|fread)\b", symbols)


@pytest.mark.parametrize("prefix", [MERGE, MERGE[:2], []], ids=["merge", "run", "alone"])
def test_merge_keeps_objects_and_addresses_and_leaves_what_it_does_not_own(prefix, env):
    code = """
        import numpy as np, cowshm
        class Model:
            def __init__(self):
                self.layers = [{"w": np.arange(1 << 20) * 1.0}, lambda: None]
        a, b, other = Model(), Model(), np.arange(1 << 20) * 1.0
        address = a.layers[0]["w"].ctypes.data
        print(cowshm.merge([a, b]), cowshm.merge(other[::2]), cowshm.merge(None))
        a.layers[0]["w"][5] = -1
        assert a.layers[0]["w"].ctypes.data == address and (b.layers[0]["w"] == other).all()
        print(cowshm.merge(cowshm.share(other)), cowshm.merge() >= 23 << 20)
        assert a.layers[0]["w"][5] == -1 and other[5] == 5
    """
    expected = [16 * MIB if prefix else 0, 0, 0, 8 * MIB, bool(prefix)]
    assert python(code, prefix, env).stdout.split() == list(map(str, expected))


def test_fine_tuned_model_shares_the_tensors_that_equal_its_bases(env):
    code = """
        import torch, cowshm
        def load(state, **options):
            model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(8)))
            model.load_state_dict(state, **options)
            return model
        def merged():
            return cowshm.stats()["used"] >> 20
        base = {f"{i}.weight": torch.rand(512, 512) for i in range(8)}
        tuned = base | {"7.weight": torch.rand(512, 512)}
        part = load({"0.weight": base["0.weight"]}, strict=False)
        print(merged())
        assigned = load(base, strict=False, assign=True)
        print(merged())
        models = [load(state, strict=False) for state in (base, tuned, base)]
        print(merged())
        with torch.no_grad():
            models[0][0].weight += 1
        for model, state in zip(models[1:], (tuned, base)):
            assert all(torch.equal(model.state_dict()[key], state[key]) for key in state)
        with torch.device("meta"):
            load({key: x.to("meta") for key, x in base.items()}, strict=False)
    """
    assert python(code, MERGE, env).stdout.split() == ["1", "1", "9"]


def test_example_server_holds_one_copy_for_its_four_workers(env, tmp_path):
    need("uvicorn")
    weights = loaders.matrix(48 * MIB)
    np.save(tmp_path / "weights.npy", weights)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*MERGE, sys.executable, "-m", "uvicorn", "app:api", "--workers", "4"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--app-dir", SOURCE / "docs/examples"]
    options = {"cwd": tmp_path, "env": env | {"PYTHONDONTWRITEBYTECODE": "1"}, "text": True}
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options
    ) as server:
        try:
            for _ in range(4):
                assert any("startup complete" in line for line in server.stderr)
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("GET", "/7")
            answer = json.load(connection.getresponse())
            connection.close()
            report = json.loads(call(TOOL, "top", "merge", "-n1", "--json").stdout)
        finally:
            server.terminate()
            server.communicate(timeout=60)
    assert answer["nearest"] == np.argsort(weights @ weights[7])[::-1][:5].tolist()
    assert report["saved"] > 2.9 * weights.nbytes and report["resident"] < 1.15 * weights.nbytes
    assert call(TOOL, "ls", "--quiet").stdout == ""
