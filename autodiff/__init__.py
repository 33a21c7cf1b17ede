"""Automatic differentiation of ordinary NumPy code, compiled through StableHLO and XLA."""

import sys as _sys

from autodiff.api import shadowing as _shadowing  # noqa: F401

# isort: split
from autodiff import nn, optim, testing
from autodiff.api.control_flow import cond, fori_loop, trace, while_loop
from autodiff.api.custom import checkpoint, custom_adjoint, stop_gradient
from autodiff.api.enzyme import Forward, ForwardWithPrimal, Reverse, ReverseWithPrimal, autodiff
from autodiff.api.explain import explain
from autodiff.api.host import host_call
from autodiff.api.jacobians import hessian, hvp, jacobian
from autodiff.api.markers import Active, BatchDuplicated, Const, Duplicated
from autodiff.api.pickling import give_stable_paths as _give_stable_paths
from autodiff.api.selection import approx_top_k, partialsort, partialsortperm
from autodiff.api.training import TrainState, train_step
from autodiff.api.vmap import vmap
from autodiff.api.zygote import grad, gradient, pullback, pushforward, value_and_grad, withgradient
from autodiff.engine import loops as _loops  # noqa: F401  (registers their rules)
from autodiff.engine import roots as _roots  # noqa: F401
from autodiff.interop import optax as _optax  # noqa: F401  (registers its adapter)
from autodiff.interop.from_jax import from_jax
from autodiff.interop.modules import differentiate_hlo, export, hlo_call
from autodiff.interop.to_jax import to_jax
from autodiff.solvers.implicit import implicit
from lowering.runtime.cache import cache_info, clear_cache
from lowering.runtime.compiled import compile
from lowering.runtime.device_array import DeviceArray
from lowering.runtime.inspection import analyze, code_hlo
from lowering.runtime.transfer import block_until_ready, devices, to_device, to_host
from lowering.xla.cluster import init_distributed
from tracer.base.errors import (
    CompileError,
    DifferentiationError,
    Error,
    ModuleError,
    PerformanceWarning,
    TracingError,
)
from tracer.base.precision import DotGeneralAlgorithm, DotGeneralAlgorithmPreset, PrecisionConfig
from tracer.ops import Binomial, Periodic
from tracer.recording.options import config, with_config

__all__ = [
    "Active",
    "BatchDuplicated",
    "Binomial",
    "CompileError",
    "Const",
    "DeviceArray",
    "DifferentiationError",
    "DotGeneralAlgorithm",
    "DotGeneralAlgorithmPreset",
    "Duplicated",
    "Error",
    "Forward",
    "ForwardWithPrimal",
    "ModuleError",
    "PerformanceWarning",
    "Periodic",
    "PrecisionConfig",
    "Reverse",
    "ReverseWithPrimal",
    "TracingError",
    "TrainState",
    "analyze",
    "approx_top_k",
    "autodiff",
    "block_until_ready",
    "cache_info",
    "checkpoint",
    "clear_cache",
    "code_hlo",
    "compile",
    "cond",
    "config",
    "custom_adjoint",
    "devices",
    "differentiate_hlo",
    "explain",
    "export",
    "fori_loop",
    "from_jax",
    "grad",
    "gradient",
    "hessian",
    "hlo_call",
    "host_call",
    "hvp",
    "implicit",
    "init_distributed",
    "jacobian",
    "nn",
    "optim",
    "partialsort",
    "partialsortperm",
    "pullback",
    "pushforward",
    "stop_gradient",
    "testing",
    "to_device",
    "to_host",
    "to_jax",
    "trace",
    "train_step",
    "value_and_grad",
    "vmap",
    "while_loop",
    "with_config",
    "withgradient",
]

_give_stable_paths(_sys.modules[__name__])
