"""Solvers of equations, whose derivatives follow from the equation and not from the iteration."""

from tracer.frontend.loading import load_on_demand

load_on_demand("scipy.integrate", "autodiff.solvers.odes.interface")
load_on_demand("scipy.integrate", "autodiff.solvers.quadrature")
load_on_demand("scipy.optimize", "autodiff.solvers.root_finders")
load_on_demand("scipy.optimize", "autodiff.solvers.minimisers")
load_on_demand("scipy.optimize.elementwise", "autodiff.solvers.elementwise")
load_on_demand("scipy.sparse.linalg", "autodiff.solvers.eigenpairs")
load_on_demand("scipy.sparse.linalg", "autodiff.solvers.krylov")
load_on_demand("scipy.sparse.linalg", "autodiff.solvers.exponential")
load_on_demand("scipy.sparse.linalg", "autodiff.solvers.sparse_least_squares")
