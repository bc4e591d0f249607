"""usage: torchrun ... compare.py BRIDGE

Feeds the same random inputs to torch.distributed and to this library, for every operation and type
that both have, and requires the same bits."""

import ctypes
import os
import sys

import torch
import torch.distributed as dist

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ROOT = RANKS - 1
PART = 1003

OPS = dist.ReduceOp
NUMERIC = {"sum": OPS.SUM, "prod": OPS.PRODUCT, "min": OPS.MIN, "max": OPS.MAX, "avg": OPS.AVG}
REDUCTIONS = {
    **dict.fromkeys(["int8", "uint8", "int32", "int64", "bfloat16"], NUMERIC),
    **dict.fromkeys(["float8_e4m3fn", "float8_e5m2"], NUMERIC),
    **dict.fromkeys(
        ["float16", "float32", "float64"],
        {**NUMERIC, "pre_mul_sum": dist._make_nccl_premul_sum(0.375)},
    ),
    **dict.fromkeys(["complex64", "complex128"], {"sum": OPS.SUM, "avg": OPS.AVG}),
    "bool": {"any": OPS.MAX, "all": OPS.MIN},
}
REDUCING = ["all_reduce", "reduce", "reduce_scatter", "reduce_scatter_v"]
MOVING = ["broadcast", "all_gather", "gather", "scatter", "all_to_all", "all_gather_v"]
MOVING += ["all_to_all_v", "send_recv", "send"]


class Case(ctypes.Structure):
    _fields_ = [
        ("operation", ctypes.c_char_p),
        ("type", ctypes.c_char_p),
        ("reduction", ctypes.c_char_p),
        ("input", ctypes.c_void_p),
        ("in_count", ctypes.c_size_t),
        ("output", ctypes.c_void_p),
        ("out_count", ctypes.c_size_t),
        ("in_counts", ctypes.POINTER(ctypes.c_int64)),
        ("out_counts", ctypes.POINTER(ctypes.c_int64)),
        ("root", ctypes.c_int),
        ("stream", ctypes.c_void_p),
    ]


def counts_of(operation):
    """The parts of the input and of the output."""
    one, each = [PART], [PART] * RANKS
    uneven = [PART + 100 * rank for rank in range(RANKS)]
    return {
        "reduce_scatter": (each, one),
        "scatter": (each, one),
        "all_gather": (one, each),
        "gather": (one, each),
        "all_to_all": (each, each),
        "reduce_scatter_v": (uneven, [uneven[RANK]]),
        "all_gather_v": ([uneven[RANK]], uneven),
        "all_to_all_v": (
            [(2 * RANK + peer + 1) % 3 * PART for peer in range(RANKS)],
            [(2 * peer + RANK + 1) % 3 * PART for peer in range(RANKS)],
        ),
    }.get(operation, (one, one))


def random_tensor(count, dtype):
    if dtype.is_complex:
        return torch.randn(count, dtype=dtype).cuda()
    if dtype.is_floating_point:
        return torch.randn(count, dtype=torch.float64).to(dtype).cuda()
    if dtype == torch.bool:
        return (torch.rand(count) < 0.5).cuda()
    return torch.randint(
        torch.iinfo(dtype).min, torch.iinfo(dtype).max, [count], dtype=dtype
    ).cuda()


def by_torch(operation, op, given, result, in_counts, out_counts):
    if given.is_complex():  # As torch does itself, in the operations that take them.
        given, result = torch.view_as_real(given), torch.view_as_real(result)
    ins, outs = list(given.split(in_counts)), list(result.split(out_counts))
    if operation == "all_reduce":
        dist.all_reduce(result.copy_(given), op)
    elif operation == "reduce":
        dist.reduce(result.copy_(given) if RANK == ROOT else given.clone(), ROOT, op)
    elif operation == "reduce_scatter":
        dist.reduce_scatter_tensor(result, given, op)
    elif operation == "reduce_scatter_v":
        dist.reduce_scatter(result, [part.clone() for part in ins], op)
    elif operation == "broadcast":
        dist.broadcast(result.copy_(given), ROOT)
    elif operation == "all_gather":
        dist.all_gather_into_tensor(result, given)
    elif operation == "all_gather_v":
        dist.all_gather(outs, given)
    elif operation == "gather":
        dist.gather(given, outs if RANK == ROOT else None, ROOT)
    elif operation == "scatter":
        dist.scatter(result, ins if RANK == ROOT else None, ROOT)
    elif operation == "all_to_all":
        dist.all_to_all_single(result, given)
    elif operation == "all_to_all_v":
        dist.all_to_all_single(result, given, out_counts, in_counts)
    elif operation == "send_recv":
        send = dist.P2POp(dist.isend, given, (RANK + 1) % RANKS)
        for work in dist.batch_isend_irecv(
            [send, dist.P2POp(dist.irecv, result, (RANK - 1) % RANKS)]
        ):
            work.wait()
    elif RANK == 0:
        dist.send(given, ROOT)
    elif RANK == ROOT:
        dist.recv(result, 0)


def agree(bridge, operation, type_name, reduction):
    in_counts, out_counts = counts_of(operation)
    dtype = getattr(torch, type_name)
    given = random_tensor(sum(in_counts), dtype)
    before = random_tensor(sum(out_counts), dtype)
    ours, theirs = before.clone(), before.clone()
    by_torch(operation, REDUCTIONS[type_name].get(reduction), given, theirs, in_counts, out_counts)
    torch.cuda.synchronize()
    counts = ctypes.c_int64 * RANKS
    case = Case(
        *(word.encode() for word in (operation, type_name, reduction)),
        *(given.data_ptr(), given.numel(), ours.data_ptr(), ours.numel()),
        *(counts(*in_counts), counts(*out_counts), ROOT, torch.cuda.current_stream().cuda_stream),
    )
    if not bridge.run_case(ctypes.byref(case)):
        sys.exit(f"{operation} of {type_name} failed")
    if RANK == ROOT and torch.equal(theirs.view(torch.uint8), before.view(torch.uint8)):
        sys.exit(f"{operation} of {type_name} wrote nothing")
    return torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))


def main():
    if torch.cuda.device_count() < RANKS:
        os.environ["NCCL_HOSTID"] = f"host{RANK}"
    torch.cuda.set_device(RANK % torch.cuda.device_count())
    torch.manual_seed(RANK)
    dist.init_process_group("nccl")
    bridge = ctypes.CDLL(sys.argv[1])
    bridge.run_case.restype = ctypes.c_bool

    reduces_fp8 = torch.cuda.get_device_capability() >= (9, 0)
    cases = [(operation, name, "") for name in REDUCTIONS for operation in MOVING]
    cases += [
        (operation, name, reduction)
        for name, reductions in REDUCTIONS.items()
        for reduction in reductions
        for operation in REDUCING
        if reduces_fp8 or not name.startswith("float8")
    ]
    differing = [case for case in cases if not agree(bridge, *case)]
    is_closed = bridge.run_case(None)
    dist.destroy_process_group()
    release = ".".join(map(str, torch.cuda.nccl.version()))
    print(
        f"torch {torch.__version__}, NCCL {release}, rank {RANK} of {RANKS}:",
        f"{len(cases)} cases, {len(differing)} differ {differing or ''}",
        flush=True,
    )
    sys.exit(int(bool(differing) or not is_closed))


if __name__ == "__main__":
    main()
