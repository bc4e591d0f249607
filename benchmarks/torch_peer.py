"""The work of fusion.cu through torch.distributed, for report.py. It reads the job as JSON from
its input, and prints a line of JSON for each result."""

from __future__ import annotations

import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import threading
import time
import traceback
import warnings
from multiprocessing.synchronize import Barrier
from typing import Any, Callable

import torch
import torch.distributed as dist

ROUNDS = 11
STEPS_PER_WAIT = 20

Step = Callable[[], object]


def methods(counts: list[int], group: Any) -> dict[str, tuple[list[Any], Step]]:
    tensors = [torch.zeros(count, device="cuda") for count in counts]
    flat = torch.zeros(sum(counts), device="cuda")
    views = list(flat.split(counts))

    def calls() -> None:
        for tensor in tensors:
            dist.all_reduce(tensor, group=group)

    def copied() -> None:
        torch._foreach_copy_(views, tensors)
        dist.all_reduce(flat, group=group)
        torch._foreach_copy_(tensors, views)

    # On a shared GPU, a kernel's first load would wait for another rank's all-reduce.
    torch._foreach_copy_(views, tensors)
    torch.equal(flat, torch.full_like(flat.fill_(1), 1))
    return {
        "torch calls": (tensors, calls),
        "torch coalesced": (tensors, lambda: dist.all_reduce_coalesced(tensors, group=group)),
        "torch, copied to a flat buffer": (tensors, copied),
        "torch flat buffer": ([flat], lambda: dist.all_reduce(flat, group=group)),
    }


def measure(job: dict[str, Any], rank: int, store: str, barrier: Barrier) -> None:
    ranks = job["ranks"]
    torch.cuda.set_device(rank % job["gpus"])
    stream = torch.cuda.Stream()
    torch.cuda.set_stream(stream)
    group = dist.ProcessGroupNCCL(dist.FileStore(store, ranks), rank, ranks)

    def seconds(step: Step, steps: int) -> float:
        barrier.wait()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        stream.synchronize()
        return (time.perf_counter() - start) / steps

    for work, counts in job["works"].items():
        for method, (tensors, step) in methods(counts, group).items():
            for tensor in tensors:
                tensor.fill_(rank + 1)
            seconds(step, 1)
            barrier.wait()
            total = ranks * (ranks + 1) // 2
            if not all(torch.equal(one, torch.full_like(one, total)) for one in tensors):
                raise RuntimeError(f"wrong result: {method}")
            # A step of separate calls already has more than that many before its wait.
            steps = 1 if method == "torch calls" else STEPS_PER_WAIT
            ns = round(statistics.median(seconds(step, steps) for _ in range(ROUNDS)) * 1e9)
            if rank == 0:
                result = {"work": work, "method": method, "bytes": 4 * sum(counts), "ns": ns}
                print(json.dumps(result), flush=True)
            barrier.wait()
    group.shutdown()


def run_rank(job: dict[str, Any], rank: int, store: str, barrier: Barrier) -> None:
    try:
        measure(job, rank, store, barrier)
    except Exception:
        traceback.print_exc()
        barrier.abort()


def main() -> None:
    warnings.simplefilter("ignore")
    job = json.load(sys.stdin)
    print(json.dumps({"torch": torch.__version__}), flush=True)
    forking = multiprocessing.get_context("fork")
    barrier = forking.Barrier(job["ranks"], timeout=120)
    # Processes that share a GPU get it in turns of milliseconds.
    worker = forking.Process if job["gpus"] >= job["ranks"] else threading.Thread
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "store")
        workers = [
            worker(target=run_rank, args=(job, rank, store, barrier))
            for rank in range(job["ranks"])
        ]
        for one in workers:
            one.start()
        for one in workers:
            one.join()
    sys.exit(int(barrier.broken))


if __name__ == "__main__":
    main()
