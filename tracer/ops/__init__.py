"""Every op of the IR, a file for each family, and the idioms made of them."""

from tracer.ops.checks import *
from tracer.ops.constants import *
from tracer.ops.contraction import *
from tracer.ops.control import *
from tracer.ops.convolving import *
from tracer.ops.custom import *
from tracer.ops.eigenproblems import *
from tracer.ops.factorising import *
from tracer.ops.fourier import *
from tracer.ops.host import *
from tracer.ops.idioms.arranging import *
from tracer.ops.idioms.common import *
from tracer.ops.idioms.dead_state import *
from tracer.ops.idioms.loops import *
from tracer.ops.idioms.matrices import *
from tracer.ops.idioms.stacks import *
from tracer.ops.idioms.terms import *
from tracer.ops.idioms.windows import *
from tracer.ops.indexing import *
from tracer.ops.pointwise import *
from tracer.ops.reductions import *
from tracer.ops.selecting import *
from tracer.ops.shapes import *
from tracer.ops.sorting import *
