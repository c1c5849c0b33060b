# SPDX-License-Identifier: LGPL-2.1-or-later
"""Running the built tool, in a scratch folder and on a region of the test's own."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest


class Member:
    """Another process in a region. Calling it runs a line of actor.py's Python there."""

    def __init__(self, process):
        self.process = process
        self.pid = process.pid

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def __call__(self, line):
        self.send(line)
        assert self.process.stdout.readline() == "done\n"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()


class Tool:
    def __init__(self):
        self.path = Path(os.environ["builddir"]).resolve() / "cowshm"  # noqa: SIM112
        self.name = f"cowshm-test-{uuid.uuid4().hex}"
        self.region = f"/dev/shm/{self.name}"
        self.started = []
        self.members = []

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

    def member(self, line="pass", region=None, wrapper=()):
        library = self.path.parent / ".libs/libcowshm.so"
        if b"__asan_init" in library.read_bytes():
            pytest.skip("Python cannot load a library that is built with AddressSanitizer")
        actor = [sys.executable, "-S", Path(__file__).with_name("actor.py")]
        process = subprocess.Popen(
            [*wrapper, *actor, library, region or self.region],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.members.append(Member(process))
        return self.members[-1](line)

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
        return message


@pytest.fixture
def tool(tmp_path, monkeypatch):
    made = Tool()
    monkeypatch.chdir(tmp_path)
    yield made
    for process in made.started:
        process.terminate()
        process.communicate()
    for member in made.members:
        member.process.kill()
        member.process.communicate()
    Path(made.region).unlink(missing_ok=True)


@pytest.fixture
def gpt2():
    """From the Hugging Face cache. With $COWSHM_TEST_DOWNLOAD set, its 523 MiB are fetched."""
    hub = pytest.importorskip("huggingface_hub")
    offline = "COWSHM_TEST_DOWNLOAD" not in os.environ
    try:
        return Path(
            hub.hf_hub_download(
                "openai-community/gpt2", "model.safetensors", local_files_only=offline
            )
        )
    except OSError as error:
        pytest.skip("set COWSHM_TEST_DOWNLOAD=1 to fetch gpt2" if offline else f"no gpt2: {error}")
