"""The CUDA passes, as far as they can be run without a GPU."""

import importlib.util
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from unittest import mock

import pybind11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lsic_prvs_ops.runtime.extensions import cuda_extension
from tests.ops.convolutions import convolutions
from tests.routes import Route, assert_matches_reference, dtypes, layouts

LAUNCHERS = ("lsic_prvs_ops.conv.passes", "lsic_prvs_ops.partial_conv.passes")


@pytest.mark.skipif(shutil.which("nvcc") is None or os.environ.get("LSIC_PRVS_CUDA") == "0", reason="there is no nvcc")
def test_module_is_built_and_imports_without_a_driver():
    assert {"rescale", "bias_gradient", "window_count"} <= set(dir(cuda_extension()))


@pytest.fixture(scope="module")
def grid_on_host(tmp_path_factory):
    source, target = Path(__file__).with_name("grid_on_host.cpp"), tmp_path_factory.mktemp("cuda") / "grid_on_host.so"
    includes = [
        f"-I{path}" for path in (source.parents[2] / "csrc", pybind11.get_include(), sysconfig.get_path("include"))
    ]
    # A GPU faults on a misaligned access, and so will this.
    checks = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    subprocess.run(
        ["c++", "-std=c++17", "-shared", "-fPIC", "-DLSIC_FOR_GPU", *checks, *includes, source, "-o", target],
        check=True,
    )
    return importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("grid_on_host", target)), spec


def check_library_route(drawn, dtype, layout):
    assert_matches_reference(Route("library"), drawn.call, drawn.tensors(), dtype, layout)


problems = st.booleans().flatmap(lambda transposed: convolutions(Route("library"), transposed))


@Route("triton").examples()
@given(problems, dtypes, layouts, st.sampled_from([1, 2**20]))
def test_every_thread_of_the_grid(grid_on_host, drawn, dtype, layout, most_blocks):
    module, spec = grid_on_host
    spec.loader.exec_module(module)
    with (
        mock.patch(f"{LAUNCHERS[0]}.passes_on", return_value=(module, most_blocks)) as launches,
        mock.patch(f"{LAUNCHERS[1]}.passes_on", launches),
    ):
        check_library_route(drawn, dtype, layout)
    assert launches.call_count >= 2


@Route("triton").examples()
@given(problems, dtypes, layouts)
def test_library_route_where_the_passes_were_not_built(drawn, dtype, layout):
    with (
        mock.patch(f"{LAUNCHERS[0]}.has_passes", return_value=False),
        mock.patch("lsic_prvs_ops.partial_conv.function.has_passes", return_value=False),
    ):
        check_library_route(drawn, dtype, layout)
