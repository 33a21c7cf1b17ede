"""Compile for an H100 on a machine that has JAX's CUDA plugin but need not have a GPU."""

import functools
from typing import Any

import jax
from jax.experimental import topologies

from lowering import xla
from lowering.platforms import prepare
from tracer.ir import Region

H100 = """
platform_name: "CUDA"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000
  driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
  dnn_version: "9.10.0" cub_version: "3.1.2"
}
"""


@functools.cache
def absent_gpu() -> Any:
    """A sharding for the inputs, since only an input can tell JAX the device."""
    jax.devices()  # loads the CUDA plugin
    topology = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def compiled(optimised: Region, donated: tuple[int, ...] = ()) -> xla.Loaded:
    text, legal, _, options, _ = prepare(optimised, "cuda")
    shardings = [absent_gpu()] * len(legal.parameters)
    return xla.Loaded(text, legal.parameter_types, legal.result_types, shardings, options, donated)
