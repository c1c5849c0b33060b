#!/usr/bin/env python3
# SPDX-License-Identifier: LGPL-2.1-or-later
"""confine.py PROFILE COMMAND...: run a command under a seccomp profile in Docker's format.

Rules that depend on capabilities are judged by the bounding set, and an old kernel is assumed for
none. With --check, it prints what it lacks.
"""

import ctypes
import ctypes.util
import errno
import json
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

ALLOW, ERRNO = 0x7FFF0000, 0x50000
COMPARISONS = ["NE", "LT", "LE", "EQ", "GE", "GT", "MASKED_EQ"]
MACHINE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("values", ctypes.c_uint64 * 2),
    )


def action(name: str, code: int) -> int:
    return {"SCMP_ACT_ALLOW": ALLOW, "SCMP_ACT_ERRNO": ERRNO | code}[name]


def capabilities() -> set[str]:
    text = subprocess.check_output(["setpriv", "--dump"], text=True)
    names = text.partition("Capability bounding set: ")[2].split()[0]
    return {f"CAP_{name.upper()}" for name in names.split(",")}


def applies(rule: dict[str, Any], held: set[str]) -> bool:
    needs, shuns = rule.get("includes") or {}, rule.get("excludes") or {}
    return (
        MACHINE in needs.get("arches", [MACHINE])
        and MACHINE not in shuns.get("arches", [])
        and held.issuperset(needs.get("caps", []))
        and held.isdisjoint(shuns.get("caps", []))
    )


def confine(profile: dict[str, Any]) -> None:
    seccomp, held = ctypes.CDLL("libseccomp.so.2"), capabilities()
    seccomp.seccomp_init.restype = ctypes.c_void_p
    default = action(profile["defaultAction"], profile.get("defaultErrnoRet", errno.EPERM))
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    for rule in filter(lambda rule: applies(rule, held), profile["syscalls"]):
        tests = [
            Comparison(
                arg["index"],
                COMPARISONS.index(arg["op"].removeprefix("SCMP_CMP_")) + 1,
                (arg["value"], arg.get("valueTwo", 0)),
            )
            for arg in rule.get("args") or []
        ]
        result = action(rule["action"], rule.get("errnoRet", errno.EPERM))
        array = (Comparison * len(tests))(*tests)
        for name in rule["names"]:
            call = seccomp.seccomp_syscall_resolve_name(name.encode())
            if call >= 0 and result != default:
                if seccomp.seccomp_rule_add_array(context, result, call, len(tests), array):
                    sys.exit(f"libseccomp refuses a rule for {name}")
    if seccomp.seccomp_load(context):
        sys.exit("the kernel refuses the filter")


if sys.argv[1] != "--check":
    confine(json.loads(Path(sys.argv[1]).read_text()))
    # Python ignores these, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execvp(sys.argv[2], sys.argv[2:])
elif not ctypes.util.find_library("seccomp"):
    print("libseccomp")
