"""Turn LLVM's IR into machine code for this processor, and make it known to XLA."""

from __future__ import annotations

import functools
import hashlib
import importlib
import os
import platform
import threading
from typing import Any

from lowering import disk
from lowering.platforms.native import handlers, libraries
from lowering.xla import ffi

_MOST_KERNELS = 12_000
"""XLA cannot forget a handler, and each takes some of the process's limited memory mappings."""

_lock = threading.Lock()
_loaded: dict[str, Any] = {}


class _Jit:
    def __init__(self, version: tuple[int, int]) -> None:
        self._llvm = llvm = importlib.import_module("llvmlite.binding")  # slow, so not before use
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple, cpu, features = disk.processor()
        if triple.startswith("x86_64"):  # on many, plain loads are faster
            features += ",+prefer-no-gather,+prefer-no-scatter"
        machines = [(cpu, features, level, "pic", "small") for level in (0, 2)]
        target = llvm.Target.from_triple(triple)
        self._machines = [target.create_target_machine(*machine) for machine in machines]
        release = importlib.import_module("llvmlite").__version__
        self._toolchain = release, llvm.llvm_version_info, triple, machines
        self._engine = llvm.create_lljit_compiler(use_jit_link=True)
        self._launcher = self.load("launcher", handlers.launcher(version), handlers.LAUNCH, False)

    def _object_code(self, text: str, optimises: bool) -> bytes:
        llvm, machine = self._llvm, self._machines[optimises]
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()  # LLVM would abort the process on a faulty module
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_unrolling = False  # it takes long, and gains little
            with llvm.create_pass_builder(machine, options) as builder:
                if optimises:
                    passes = builder.getModulePassManager()
                else:
                    passes = llvm.create_new_module_pass_manager()
                    passes.add_sroa_pass()
                    passes.add_aggressive_dce_pass()
                with passes:
                    passes.run(module, builder)
            return bytes(machine.emit_object(module))

    def load(self, name: str, text: str, entry: str, optimises: bool) -> Any:
        """The object code only names what it calls. Addresses come in here, as it is linked."""
        code = disk.cached(
            lambda: self._object_code(text, optimises),
            key=(text, optimises, self._toolchain),
            suffix=".o",
            dump=bytes,
            load=bytes,
        )
        library = self._llvm.JITLibraryBuilder().add_object_img(code)
        if entry != handlers.LAUNCH:
            library.import_symbol(handlers.LAUNCH, self._launcher[handlers.LAUNCH])
        for symbol in libraries.SYMBOLS:
            if f"@{symbol}(" in text:
                library.import_symbol(symbol, libraries.address_of(symbol))
        return library.add_current_process().export_symbol(entry).link(self._engine, name)


_jit = functools.cache(_Jit)


def is_available() -> bool:
    """Kernels call the C library by POSIX's names, and pass complex numbers as these CPUs do."""
    is_known = os.name == "posix" and platform.machine() in ("x86_64", "aarch64", "arm64")
    return is_known and ffi.version() is not None and len(_loaded) < _MOST_KERNELS


def target_for(text: str, *, optimises: bool) -> str:
    """The name under which XLA finds `@handler`. It is a hash, so that it is the same in every
    process, and XLA's cache on disk stays valid."""
    name = f"autodiff_kernel_{hashlib.sha256(text.encode()).hexdigest()[:32]}_{optimises:d}"
    with _lock:
        if name not in _loaded:
            library = _jit(ffi.version()).load(name, text, "handler", optimises)
            ffi.register(name, library["handler"])
            _loaded[name] = library
    return name
