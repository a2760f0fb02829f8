#!/usr/bin/env python3
"""Ends real torchrun jobs under a real Slurm in every way, and checks each verdict. `cluster` runs it.

usage: endings.py [CASE...]

TORCH is a Python environment with PyTorch. With KEEP, each job's log is copied to that folder.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATIENCE = 180
HAS_HOOKS = os.environ.get("HOOKS") != "no"


def run(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.3)


def reach_time_limit(job: str) -> None:
    run("scontrol", "update", f"JobId={job}", "EndTime=now+1")


def cancel(job: str) -> None:
    run("scancel", job)


def preempt(_job: str) -> None:
    run("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")


def lose_node(job: str) -> None:
    run("ip", "link", "set", "n2", "down")
    wait_until("Slurm to give up on n2", lambda: state(job) == "NODE_FAIL")
    run("ip", "link", "set", "n2", "up")


def lose_gpu(node: str, bus: str) -> None:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", "")
    fields = {
        "__REALTIME_TIMESTAMP": time.time_ns() // 1000,
        "__MONOTONIC_TIMESTAMP": time.monotonic_ns() // 1000,
        "_BOOT_ID": boot,
        "_TRANSPORT": "kernel",
        "MESSAGE": f"NVRM: Xid (PCI:0000:{bus}:00): 79, pid=0, name=none, GPU has fallen off the bus.",
    }
    Path(f"../{node}/kernel").write_text("".join(f"{key}={value}\n" for key, value in fields.items()) + "\n")


def hang_on_dead_gpu(job: str) -> None:
    lose_gpu("n2", "3b")
    reach_time_limit(job)


@dataclass
class Case:
    ending: str
    outcome: str
    blame: str
    kind: str | None = None
    # The rank that goes wrong. Ranks 0 and 1 are on n1, and 2 and 3 on n2.
    rank: int | None = None
    options: tuple[str, ...] = ()
    # What is done to the job once that rank hangs.
    then: Callable[[str], None] | None = None
    attempts: int = 1
    says: str = ""


CASES = {
    "success": Case("none", "succeeded", "none"),
    "caught": Case("caught", "succeeded", "none", rank=1),
    "exception": Case("exception", "failed", "application", "exception", 3, says="train.py:"),
    "segv": Case("segv", "failed", "application", "signal", 1, says="SIGSEGV"),
    "kill": Case("kill", "failed", "unknown", "signal", 2, says="SIGKILL"),
    "oom": Case("oom", "failed", "application", "host_out_of_memory", 3, ("--mem=1500",)),
    "child-oom": Case("none", "succeeded", "none", options=("--mem=1500",)),
    "disk": Case("disk", "failed", "environment", "storage", 0),
    "array": Case("exception", "failed", "application", "exception", 2, ("--array=7",), says="KeyError"),
    "time-limit": Case("hang", "time_limit", "none", rank=1, then=reach_time_limit),
    "scancel": Case("hang", "cancelled", "none", rank=1, then=cancel),
    "preemption": Case("hang", "preempted", "none", rank=1, then=preempt, attempts=2),
    "lost-node": Case("hang", "node_failure", "unknown", rank=3, options=("--no-requeue",), then=lose_node),
    "dead-gpu": Case("hang", "time_limit", "hardware", "gpu_lost", 3, then=hang_on_dead_gpu),
}


def state(job: str) -> str:
    return run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")


def submit(name: str, case: Case) -> str:
    # The last command hides how the step went, as many scripts' does.
    script = f"""srun --kill-on-bad-exit sh -c 'exec $TORCH/bin/python -m torch.distributed.run --nnodes=2 \\
        --nproc-per-node=2 --node-rank=$SLURM_NODEID --master-addr=n1 --master-port=$((20000 + SLURM_JOB_ID % 1000)) \\
        ../train.py {case.ending} {case.rank or 0}'{"; echo over" if name == "segv" else ""}"""
    if name == "child-oom":
        script = f"$TORCH/bin/python -c 'bytearray(b\"x\") * (4 << 30)'; {script}"
    user = ("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "env", "GLOO_SOCKET_IFNAME=eth0")
    options = ("--parsable", "--nodes=2", "--ntasks=2", "--time=10", f"--job-name={name}", f"--output={name}.out")
    return run(*user, "sbatch", *options, "--open-mode=append", *case.options, f"--wrap={script}")


def verdict(job: str, *options: str) -> dict[str, Any]:
    answer = subprocess.run(["faultline", "job", "--json", job, *options], capture_output=True, check=False)
    return dict(json.loads(answer.stdout or "{}"))


def mistakes(name: str, case: Case, job: str) -> list[str]:
    got = verdict(f"{job}_7" if name == "array" else job, "--attempt=0")
    cause = got.get("first_cause", {})
    # Without a hook, success looks like silence.
    outcome = "unknown" if case.outcome == "succeeded" and not HAS_HOOKS else case.outcome
    pairs: list[tuple[object, object]] = [(got.get("outcome"), outcome), (got.get("blame"), case.blame)]
    pairs.append((cause.get("kind"), case.kind))
    if case.kind and case.rank is not None:
        pairs.append((cause.get("node"), f"n{1 + case.rank // 2}"))
    if case.kind and not case.then:
        pairs += [(cause.get("rank"), case.rank), (got.get("victim_count"), 3)]
    pairs += [(case.says in json.dumps(cause), True), (len(got.get("attempts", [got])), case.attempts)]
    if name == "lost-node":
        pairs.append((got.get("suspect_nodes"), ["n2"]))
    if name == "preemption" and HAS_HOOKS:
        pairs.append((verdict(job, "--attempt=1").get("outcome"), "succeeded"))
    if name == "dead-gpu" and HAS_HOOKS:
        pairs.append((run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T %x"), "PENDING n2"))
    if HAS_HOOKS:
        is_in_log = f"faultline: job {job}: {case.blame}" in Path(f"{name}.out").read_text()
        pairs.append((is_in_log, case.outcome != "succeeded"))
    return [f"{seen!r}, not {wanted!r}" for seen, wanted in pairs if seen != wanted]


def end(name: str, case: Case) -> str:
    job = submit(name, case)
    if case.then:
        wait_until(f"{name} to hang", lambda: Path(f"{job}.waits").exists() or state(job) == "FAILED")
        case.then(job)
    is_over = {"COMPLETED", "FAILED", "TIMEOUT", "CANCELLED", "OUT_OF_MEMORY", "NODE_FAIL"}
    wait_until(f"{name} to end", lambda: state(job) in is_over or name == "dead-gpu" and state(job) == "PENDING")
    return job


def check(name: str, job: str) -> bool:
    deadline = time.monotonic() + 40
    while (wrong := mistakes(name, CASES[name], job)) and time.monotonic() < deadline:
        time.sleep(0.5)
    print(f"{name}: {'; '.join(wrong) or 'right'}. {verdict(job, '--attempt=0').get('summary')}", flush=True)
    if wrong:
        print(json.dumps(verdict(job)), Path(f"{name}.out").read_text()[-1500:], sep="\n")
    if "KEEP" in os.environ:
        shutil.copy(f"{name}.out", os.environ["KEEP"])
    return not wrong


def main() -> int:
    names = sys.argv[1:] or list(CASES)
    shutil.copy(Path(__file__).with_name("train.py"), ".")
    os.chdir("jobs")
    # A node's trouble would touch the verdicts on the jobs just before it, so those are checked first.
    results = []
    for batch in ([name for name in names if not CASES[name].then], *([name] for name in names if CASES[name].then)):
        jobs = [(name, end(name, CASES[name])) for name in batch]
        results += [check(name, job) for name, job in jobs]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
