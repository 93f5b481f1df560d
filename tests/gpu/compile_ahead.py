"""Compiles the Triton kernels for GPUs that are not here, and prints a JSON line for each.

    python -m tests.gpu.compile_ahead --chips 80 89 90 100 --models

runs every launch of a PRVS and an LSIC step, and exits with 1 if any kernel has a fault. It must be a
process of its own, as one that interprets Triton cannot also compile it.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

import lsic_prvs_ops as ops
from lsic_prvs_ops import self_check
from lsic_prvs_ops.runtime import routes, triton_launch

SHARED_BYTES = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024, 100: 227 * 1024}
TENSOR_CORES = re.compile(r"mma\.sync|wgmma\.mma_async|tcgen05\.mma")
WIDE_ASYNC_LOAD = re.compile(r"cp\.async\.\w+\.shared\.global.*0x10")


def record_launches(work, chip=90):
    """Runs `work` on CPU tensors with the Triton route, noting its launches in place of making them."""
    launches = []
    JITFunction.run = lambda kernel, *args, grid, warmup, **kwargs: launches.append((kernel, args, kwargs))
    triton_launch._why_not_on = lambda device: None
    triton_launch.chip_of = lambda device: chip
    with ops.use_route("triton"):
        work()
    return launches


def specialisations(launches, chip):
    backend, found = make_backend(GPUTarget("cuda", chip, 32)), {}
    binders = {
        kernel: create_function_from_signature(kernel.signature, kernel.params, backend)
        for kernel in {launch[0] for launch in launches}
    }
    for kernel, args, kwargs in launches:
        bound, specialisation, options = binders[kernel](*args, **kwargs)
        found.setdefault(
            f"{kernel.__name__}{specialisation}",
            (kernel, kwargs, kernel._pack_args(backend, kwargs, bound, specialisation, options)),
        )
    return found


def reads_unset_register(machine_code):
    """The mark of a fault in ptxas 12.8, which can lose the address of a buffer that two sm_90 products share."""
    written = set()
    for opcode, operands in re.findall(r"\*/\s+(?:@\S+ )?([A-Z][\w.]*) ([^;]*);", machine_code):
        sources = operands.partition(",")[2]
        if opcode.startswith("UIADD3") and not written.issuperset(map(int, re.findall(r"UR(\d+)", sources))):
            return True
        for number in map(int, re.findall(r"^(?:U?P\w+, )?UR(\d+)", operands)):
            written.update(
                range(number, number + (4 if ".128" in opcode else 2 if re.search("64|WIDE", opcode) else 1))
            )
    return False


def compile_for(chip, kernel, constants, packed):
    options, signature, constexprs, attributes = packed
    compiled = triton.compile(
        ASTSource(kernel, signature, constexprs, attributes), GPUTarget("cuda", chip, 32), options.__dict__
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        binary.write(compiled.asm["cubin"])
        binary.flush()
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", binary.name], text=True)
        disassemble = [knobs.nvidia.nvdisasm.path, binary.name]
        machine_code = subprocess.check_output(disassemble, text=True, stderr=subprocess.DEVNULL) if chip == 90 else ""
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    name, ptx, is_half = kernel.__name__, compiled.asm["ptx"], "16" in str(next(iter(signature.values())))
    faults = {
        "spills": spilled > 0,
        "reads a register that nothing set": reads_unset_register(machine_code),
        "too much shared memory": compiled.metadata.shared > SHARED_BYTES[chip],
        "no tensor cores": "PRECISION" in constants and not TENSOR_CORES.search(ptx),
        "no pipelined 16-byte loads": name == "weight_gradient_kernel" and is_half and not WIDE_ASYNC_LOAD.search(ptx),
    }
    if name == "convolve_kernel" and constants["TAPS_X"] > 1 and is_half:
        faults["no pipelined 16-byte loads"] = not WIDE_ASYNC_LOAD.search(ptx)
    found = {
        "kernel": name,
        "chip": chip,
        "registers": registers,
        "spilled": spilled,
        "shared": compiled.metadata.shared,
    }
    return found | {"faults": [fault for fault, present in faults.items() if present], "constants": constants}


def small_cases(dtype):
    for family in self_check.CASES:
        self_check.check(family, "triton", torch.device("cpu"), dtype)


def model_steps(dtype, batch, size):
    """With the routes that a GPU would choose."""
    from benchmarks.batches import lsic_step, prvs_step

    choose = routes.choose

    def as_on_a_gpu(operator, route, tensor, problem, backends):
        return choose(operator, "library" if backends.cuda.declines(problem) else route, tensor, problem, backends)

    routes.choose = as_on_a_gpu
    for objective, tensors in (prvs_step("paper", batch, size), lsic_step(batch, size)):
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            total, _ = objective.to(memory_format=torch.channels_last)(tensors)
        total.backward()
    routes.choose = choose


def resized_operators(batch, side):
    image = torch.randn(batch, 64, side, side + 1).half().contiguous(memory_format=torch.channels_last).requires_grad_()
    layer, nodes = ops.PartialConv2d(65, 16, 3, 2, 1).half(), torch.randn(batch, side, 64).half()
    features = layer([image, image[:, :1].contiguous()], [torch.ones(batch, 1, side, side + 1)] * 2)
    (
        features.sum()
        + ops.functional.node_attention(image, nodes, nodes).sum()
        + ops.functional.gram_matrix(image).sum()
    ).backward()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--chips", type=int, nargs="+", default=[90])
    parser.add_argument("--dtypes", nargs="+", default=["bfloat16"], choices=["float16", "bfloat16", "tf32", "float32"])
    parser.add_argument("--models", action="store_true")
    parser.add_argument(
        "--sizes", action="store_true", help="print how many kernels one size needs, and how many three do"
    )
    flags = parser.parse_args()
    if flags.sizes:
        launches = [
            record_launches(lambda shape=shape: resized_operators(*shape)) for shape in ((1, 16), (2, 7), (16, 31))
        ]
        print(
            len(specialisations(launches[0], 90)),
            len(specialisations([one for group in launches for one in group], 90)),
        )
        return 0
    faulty = 0
    for name in flags.dtypes:
        torch.backends.cudnn.conv.fp32_precision = torch.backends.cuda.matmul.fp32_precision = (
            "tf32" if name == "tf32" else "ieee"
        )
        dtype = getattr(torch, name, torch.float32)
        for chip in flags.chips:
            launches = record_launches(
                lambda dtype=dtype: model_steps(dtype, 1, 48) if flags.models else small_cases(dtype), chip
            )
            for specialisation in specialisations(launches, chip).values():
                result = compile_for(chip, *specialisation)
                faulty += bool(result["faults"])
                print(json.dumps({"dtype": name, **result}), flush=True)
    return int(faulty > 0)


if __name__ == "__main__":
    sys.exit(main())
