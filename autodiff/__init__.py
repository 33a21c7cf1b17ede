"""Automatic differentiation of ordinary NumPy code, compiled through StableHLO and XLA."""

from autodiff import nn
from autodiff.markers import Const
from autodiff.zygote import grad, gradient, pullback, stop_gradient, value_and_grad, withgradient
from lowering.cache import cache_info, clear_cache
from lowering.compiled import compile
from lowering.device_array import DeviceArray
from lowering.inspection import analyze, code_hlo
from lowering.transfer import block_until_ready, devices, to_device, to_host
from tracer.errors import (
    CompileError,
    DifferentiationError,
    Error,
    PerformanceWarning,
    TracingError,
)

__all__ = [
    "CompileError",
    "Const",
    "DeviceArray",
    "DifferentiationError",
    "Error",
    "PerformanceWarning",
    "TracingError",
    "analyze",
    "block_until_ready",
    "cache_info",
    "clear_cache",
    "code_hlo",
    "compile",
    "devices",
    "grad",
    "gradient",
    "nn",
    "pullback",
    "stop_gradient",
    "to_device",
    "to_host",
    "value_and_grad",
    "withgradient",
]
