#!/usr/bin/env python3
"""Tries Faultline on a real NVIDIA GPU, in about three minutes and without root.

    tests/real_gpu.py path/to/faultline [--gpu INDEX]

It starts an aggregator and an agent of its own on loopback, compares the agent's inventory with nvidia-smi, crashes
three CUDA jobs on one idle GPU, and measures the agent at rest. It needs only the driver and Python 3.9.
The crashes are a job's ordinary ones, but they put Xids in the kernel's log, which other monitors will see.
It exits 1 if a check fails, and then keeps its folder of logs.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Record = dict[str, Any]

KINDS = ["illegal_address", "device_assert", "out_of_memory"]
POLL_SECONDS = 15
REST_SECONDS = 90
MOST_MIB, MOST_OF_A_CORE = 12, 0.001

# The driver compiles this itself, so no toolkit is needed. Both texts of the assertion are "x".
KERNELS = b"""
.version 6.0
.target sm_50
.address_size 64
.extern .func __assertfail(.param .b64 text, .param .b64 file, .param .b32 line, .param .b64 name, .param .b64 size);
.global .align 1 .b8 text[2] = {120, 0};

.visible .entry illegal_address() {
    .reg .b64 %address;
    mov.u64 %address, 16;
    st.global.u64 [%address], %address;
    ret;
}

.visible .entry device_assert() {
    .reg .b64 %text;
    .param .b64 p0; .param .b64 p1; .param .b32 p2; .param .b64 p3; .param .b64 p4;
    cvta.global.u64 %text, text;
    st.param.b64 [p0], %text;
    st.param.b64 [p1], %text;
    st.param.b32 [p2], 1;
    st.param.b64 [p3], %text;
    st.param.b64 [p4], 1;
    call.uni __assertfail, (p0, p1, p2, p3, p4);
    ret;
}
"""


def crash(kind: str) -> None:
    """Is a job: holds the GPU until its input ends, and then fails in the driver's own words."""
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        status, text = getattr(cuda, name)(*arguments), ctypes.c_char_p()
        if status != 0:
            cuda.cuGetErrorString(status, ctypes.byref(text))
            sys.exit(f"RuntimeError: CUDA error: {(text.value or b'unknown error').decode()}")

    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), KERNELS)
    sys.stdin.read()
    if kind == "out_of_memory":
        call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(4 << 40))
    else:
        call("cuModuleGetFunction", ctypes.byref(kernel), module, kind.encode())
        call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
        call("cuCtxSynchronize")


def wait_for(check: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not check():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def nvidia_smi(query: str, fields: str) -> list[dict[str, str]]:
    command = ["nvidia-smi", f"--query-{query}={fields}", "--format=csv,noheader,nounits"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [dict(zip(fields.split(","), line.split(", "))) for line in lines if line]


def address(gpu: dict[str, str]) -> str:
    domain, rest = gpu["pci.bus_id"].lower().split(":", 1)
    return f"{int(domain, 16):04x}:{rest}"


def cpu_seconds(pid: int) -> float:
    """Of the process, and of its children that have ended."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def daemon(log: Path, *command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()


@dataclass
class Trial:
    binary: Path
    folder: Path
    server: str
    failures: int = 0

    def expect(self, what: str, holds: object, seen: object) -> None:
        print(f"{'ok  ' if holds else 'FAIL'} {what}: {seen}", flush=True)
        self.failures += not holds

    def same(self, what: str, seen: object, wanted: object) -> None:
        self.expect(what, seen == wanted, seen if seen == wanted else f"{seen}, and not {wanted}")

    def ask(self, *arguments: str) -> list[Record]:
        environment = {**os.environ, "FAULTLINE_SERVER": self.server, "FAULTLINE_STATE_DIR": str(self.folder / "state")}
        command = [str(self.binary), *arguments, "--json"]
        output = subprocess.run(command, env=environment, check=False, capture_output=True, text=True).stdout
        return [json.loads(line) for line in output.splitlines()]

    def inventory(self, gpus: list[dict[str, str]]) -> None:
        def state() -> Record:
            return next((node.get("state", node) for node in self.ask("nodes")), {})

        wait_for(lambda: state().get("gpus"), 60)
        for source in self.ask("doctor"):
            print(f"     {source['name']} is {source['state']}: {source.get('reason', '')}")
        node = state()
        found = {gpu["pci"]: gpu for gpu in node.get("gpus", []) if gpu["vendor"] == "nvidia"}
        self.same("the GPUs' addresses", sorted(found), sorted(map(address, gpus)))
        self.same("the driver", node.get("driver_version"), gpus[0]["driver_version"])
        for gpu in gpus:
            own = found.get(address(gpu), {})
            seen = [own.get("uuid"), own.get("model"), own.get("vbios")]
            self.same(f"GPU {gpu['index']}", seen, [gpu["uuid"], gpu["name"], gpu["vbios_version"]])

    def not_unfit(self, when: str) -> None:
        """Without the right to read the kernel's log, a healthy node is unknown."""
        answer = self.ask("check")[0]
        is_blind = re.search("journal|kernel's log", answer["reason"])
        self.expect(
            f"check {when}", answer["fitness"] == "fit" or (answer["fitness"] == "unknown" and is_blind), answer
        )

    def crash(self, kind: str, gpu: dict[str, str]) -> None:
        def faults() -> list[Record]:
            return [fault for fault in self.ask("faults") if fault["id"] not in before]

        before = {fault["id"] for fault in self.ask("faults")}
        command = [str(self.binary), "run", "--state-dir", str(self.folder / "state"), "--"]
        command += [sys.executable, __file__, str(self.binary), "--crash", kind]
        # In a batch job, output to its pipes is left to the node's own agent, so it goes to a file.
        with (self.folder / f"{kind}.log").open("wb") as log:
            environment = {**os.environ, "CUDA_VISIBLE_DEVICES": gpu["uuid"], "RANK": "0"}
            job = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log)
        # A poll must find the job on its GPU, after which the probe stays to hear the Xid.
        time.sleep(POLL_SECONDS + 7)
        job.communicate(timeout=60)
        self.same(f"{kind}: the job's exit status", job.returncode, 1)
        sources = [{"job"}] if kind == "out_of_memory" else [{"job"}, {"kernel", "device"}]
        wait_for(lambda: all(any(fault["source"] in names for fault in faults()) for names in sources), 10)
        found = faults()
        printed = [(fault["kind"], fault.get("pci")) for fault in found if fault["source"] == "job"]
        self.same(f"{kind}: the job's fault", printed, [(kind, address(gpu))])
        xids = [fault for fault in found if "xid" in fault]
        seen = [(fault["xid"], fault.get("pci"), fault.get("job", {}).get("id")) for fault in xids]
        is_right = all(pci == address(gpu) and job_id for _, pci, job_id in seen)
        self.expect(f"{kind}: the driver's Xids", is_right and (seen or kind != "illegal_address"), seen)

    def footprint(self, pid: int) -> None:
        time.sleep(POLL_SECONDS + 2)
        before = cpu_seconds(pid)
        time.sleep(REST_SECONDS)
        share = (cpu_seconds(pid) - before) / REST_SECONDS
        mib = int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
        self.expect(f"the agent at rest is within {MOST_MIB} MiB", mib <= MOST_MIB, f"{mib:.1f} MiB")
        self.expect(
            f"with its probe it is within {MOST_OF_A_CORE:.1%} of a core", share <= MOST_OF_A_CORE, f"{share:.2%}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--gpu", metavar="INDEX", help="where the jobs crash [default: the last idle GPU]")
    parser.add_argument("--crash", choices=KINDS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.crash:
        crash(args.crash)
        return 0
    if not os.access(args.binary, os.X_OK) or not shutil.which("nvidia-smi"):
        parser.error(f"it needs nvidia-smi, and the faultline binary at {args.binary}")
    gpus = nvidia_smi("gpu", "index,pci.bus_id,uuid,name,vbios_version,driver_version")
    busy = {process["gpu_uuid"] for process in nvidia_smi("compute-apps", "gpu_uuid")}
    idle = [gpu for gpu in gpus if gpu["uuid"] not in busy and args.gpu in (None, gpu["index"])]
    if not idle:
        parser.error("there is no such idle GPU")

    binary, folder = args.binary.resolve(), Path(tempfile.mkdtemp(prefix="faultline-"))
    print(f"     logs are in {folder}. At its first start the aggregator fetches its storage engine.", flush=True)
    log, anywhere = folder / "serve.log", ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    with daemon(log, binary, "serve", "--data-dir", folder / "data", *anywhere) as server:
        wait_for(lambda: "serving gRPC on" in log.read_text() or server.poll() is not None, 300)
        urls = re.findall(r"serving gRPC on (\S+)", log.read_text())
        if not urls:
            sys.exit(f"the aggregator did not start:\n{log.read_text()}")
        trial = Trial(binary, folder, urls[0])
        with daemon(
            folder / "agent.log", binary, "agent", "--server", urls[0], "--state-dir", folder / "state"
        ) as agent:
            trial.inventory(gpus)
            for kind in KINDS:
                trial.crash(kind, idle[-1])
            trial.footprint(agent.pid)
            trial.not_unfit("after the jobs' crashes")
    if trial.failures:
        print(f"{trial.failures} checks failed. The logs are in {folder}.")
        return 1
    shutil.rmtree(folder)
    print("Every check passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
