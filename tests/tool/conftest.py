# SPDX-License-Identifier: LGPL-2.1-or-later
"""Running the built tool, in a scratch folder and on a region of the test's own."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pytest


class Tool:
    def __init__(self):
        self.path = Path(os.environ["builddir"]).resolve() / "cowshm"  # noqa: SIM112
        self.name = f"cowshm-test-{uuid.uuid4().hex}"
        self.region = f"/dev/shm/{self.name}"
        self.started = []

    def __call__(self, *args, status=0, **options):
        """Its standard output, or with another status than 0 its errors too."""
        done = subprocess.run(
            [self.path, *args], capture_output=True, timeout=120, check=False, **options
        )
        assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")
        return (done.stdout + done.stderr if status else done.stdout).decode()

    def json(self, *args, status=0):
        return json.loads(self(*args, "--json", status=status))

    def start(self, *args, **options):
        process = subprocess.Popen([self.path, *args], stdout=subprocess.PIPE, **options)
        self.started.append(process)
        return process

    def through(self, source, target):
        """Put one file, and get it back as another."""
        self("put", self.region, source, "--name", "x")
        self("get", self.region, "x", "-o", target)
        return target

    def refuses(self, file, cause):
        message = self("put", self.region, file, status=1)
        assert file in message
        assert cause in message
        assert not os.path.exists(self.region)


@pytest.fixture
def tool(tmp_path, monkeypatch):
    made = Tool()
    monkeypatch.chdir(tmp_path)
    yield made
    for process in made.started:
        process.terminate()
        process.communicate()
    Path(made.region).unlink(missing_ok=True)


@pytest.fixture
def gpt2():
    cache = Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface")) / "hub"
    for path in cache.glob("models--openai-community--gpt2/snapshots/*/model.safetensors"):
        return path
    pytest.skip("model.safetensors of openai-community/gpt2 is not in the Hugging Face cache")
