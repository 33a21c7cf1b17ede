"""A further stage for the generated programs: between two calls, change one thing that they reach.

Some of a program's literals become reads of a world of objects. Plain Python runs in one copy of
that world and we run in another, and each call must give the same value, output and state.
"""

import collections
import contextlib
import io
import itertools
import linecache
import random
import re
import warnings
from unittest import mock

import numpy as np

import autodiff as ad
from lowering.runtime import back_ends
from tests.support import python_programs as programs
from tests.support.reuse import counting_traces

WORLD = """
import array, copy, enum, functools, math, operator, os, threading, types, weakref
from math import cos as bend

class Body(Body):
    pass

class Base:
    rate = 0.3
    def gain(self):
        return 0.2 * self.rate
    @classmethod
    def level(cls):
        return cls.rate + 0.1
    @staticmethod
    def floor(z=0.15):
        return z

class Other(Base):
    rate = 0.9

class Model(Base):
    def __init__(self):
        self.size, self.on, self.mode, self.inner = 0.6, True, "a", Base()
        self.weights, self.options = np.array([0.1, 0.2, 0.4]), {"lr": 0.1, "parts": [0.2, 0.3]}
        self.activation, self.unread = np.tanh, []
    @property
    def area(self):
        return self.size**2
    @functools.cached_property
    def once(self):
        return self.size + 0.1
    def __getitem__(self, n):
        return self.weights[n]
    def __call__(self, z):
        return z * self.inner.rate
    def parts(self):
        yield from self.options["parts"]

class Slotted:
    __slots__ = ("width", "depth")

class Lazy:
    table = {"mass": 0.8}
    def __getattr__(self, name):
        return self.table.get(name, 0.05)

def closure():
    scale = 0.7
    def get():
        return scale
    def put(z):
        nonlocal scale
        scale = z
    return get, put

def helper(z=0.25, *, extra=0.1, memo=[0.3]):
    return z + extra + memo[0] + helper.shift

def positive():
    return 0.1 if SCALE > 0.5 else OFFSET

def bump():
    SEEN[0] = 1
    return 0.2

def scratch():
    SCRATCH[:] = 0.5
    return SCRATCH.sum()

@functools.lru_cache(8)
def cached(n):
    return np.full(n, SCALE)

SCALE, OFFSET, ZERO, COUNT, NAME, SEEN = 0.45, 0.2, 0.0, 2, "size", [0]
helper.shift = 0.05
model, twin, slotted, lazy = Model(), Model(), Slotted(), Lazy()
slotted.width = 0.35
get, put = closure()
SCRATCH, MATRIX = np.zeros(2), np.array([[0.1, 0.2], [0.3, 0.5]])
VIEW, BOXES, MASKED = MATRIX[:, 1], np.array([[0.2], None], object), np.ma.array([0.1, 0.4])
LIST, TABLE, NESTED = [0.1, 0.2], {"p": 0.3, "q": 0.6}, {1: ([0.4], {"r": 0.2})}
ORDERED, DEFAULTS = collections.OrderedDict(p=0.1, q=0.2), collections.defaultdict(float, p=0.3)
QUEUE, SET, BYTES = collections.deque([0.1, 0.7], 2), {1, 2}, bytearray(b"ab")
BAG, LOCAL, NUMBERS = types.SimpleNamespace(u=0.2), threading.local(), array.array("d", [0.3])
LOCAL.u, PROXY, WEAK = 0.4, types.MappingProxyType(TABLE), weakref.ref(twin)
PARTIAL, BOUND, LOOKUP = functools.partial(helper, extra=0.2), model.gain, TABLE.get
GETTER, CUT, POINT = operator.attrgetter("inner.rate"), slice(0, 1), Sample(1, [0.5])
settings = types.ModuleType("settings")
settings.tolerance, settings.values = 0.12, [0.3]
record, ALIAS = Record(0.3), LIST
TEMPLATE, RECORDS = "{0.mode}", np.zeros(1, [("p", float), ("q", float)])
duck, line = Base(), np.poly1d([0.5, 0.1])
duck.sum, quietly = MATRIX.sum, np.errstate(all="ignore")(line.__call__)
no_source = eval("lambda: OFFSET * model.size")
"""

# Each read, with the statements that may change what it gives. `{}` is a new number.
READS = {
    "SCALE": ["SCALE = {}", "SCALE = np.float64({})", "SCALE = 1", "SCALE = True"],
    "positive()": ["SCALE = {}", "OFFSET = {}", "positive = lambda: {}"],
    "math.copysign(0.2, ZERO)": ["ZERO = -ZERO"],
    "0.1 * isinstance(COUNT, int)": ["COUNT = 2.0", "COUNT = 2"],
    "0.1 * sum(range(int(COUNT)))": ["COUNT += 1", "sum = lambda *z: {}"],
    "abs(-0.3)": ["abs = lambda z: {}"],
    "bend(0.4)": ["bend = math.sin", "bend = np.tanh", "bend = lambda z: {}"],
    "get()": ["put({})", "get, put = closure()"],
    "helper()": [
        *(
            "helper.__defaults__ = ({},)",
            'helper.__kwdefaults__["extra"] = {}',
            "helper.shift = {}",
        ),
        *(
            'helper.__kwdefaults__["memo"][0] = {}',
            "helper.__code__ = (lambda z, **_: {}).__code__",
        ),
    ],
    "model.size": ["model.size = {}", "model = Model()", 'vars(model)["size"] = {}'],
    "model.area": ["model.size = {}", "Model.area = property(lambda self: {})"],
    "model.once": ['vars(model).pop("once", 0); model.size = {}', "model.once = {}"],
    "model.rate": [
        *("Base.rate = {}", "Model.rate = {}", "model.rate = {}", "Model.__bases__ = (Other,)"),
        'vars(model).pop("rate", 0)',
    ],
    "model.gain()": ["Base.gain = lambda self: {}", "model.gain = lambda: {}", "Base.rate = {}"],
    "model.level()": ["Model.rate = {}", "Base.level = classmethod(lambda cls: {})"],
    "Base.floor()": ["Base.floor.__defaults__ = ({},)", "Base.floor = staticmethod(lambda: {})"],
    "model.inner.rate": ["model.inner.__class__ = Other", "model.inner = Other()"],
    "(0.2 if model.on else 0.7)": ["model.on = not model.on"],
    '(0.2 if model.mode == "a" else OFFSET)': ['model.mode = "b"', "OFFSET = {}"],
    "model.activation(0.5)": ["model.activation = np.sin", "model.activation = lambda z: {}"],
    "model[1]": ["model.weights[1] = {}", "Model.__getitem__ = lambda self, n: {}"],
    "model(0.4)": ["model.inner.rate = {}", "Model.__call__ = lambda self, z: {}"],
    "model.weights @ x": ["model.weights *= {}", "model.weights = model.weights[::-1]"],
    "max(model.weights.tolist())": ["model.weights[0] = {}"],
    "min(model.parts())": ['model.options["parts"].append({})', 'model.options["parts"][0] = {}'],
    'model.options["lr"]': [
        'model.options["lr"] = {}',
        "model.options = dict(model.options, lr={})",
    ],
    'getattr(model, "absent", 0.1)': [
        *("model.absent = {}", "Base.absent = {}", "Model.__getattr__ = lambda self, name: {}"),
    ],
    '0.3 * hasattr(twin, "absent")': ["twin.absent = None", "Base.absent = 1"],
    "getattr(twin, NAME)": ['NAME = "rate"', "twin.size = {}"],
    'vars(twin)["size"]': ["twin.size = {}"],
    'twin.__dict__["size"]': ["twin.size = {}"],
    'len("{0.mode}".format(twin)) / 9': ['twin.mode += "c"'],
    "copy.copy(twin).size": ["twin.size = {}"],
    "0.3 * (model is twin)": ["twin = model", "model = Model()"],
    "0.3 * (ALIAS is LIST)": ["ALIAS = list(LIST)", "ALIAS = LIST"],
    "slotted.width": ["slotted.width = {}"],
    'getattr(slotted, "depth", 0.1)': ["slotted.depth = {}"],
    "lazy.mass": ['Lazy.table["mass"] = {}', "lazy.mass = {}"],
    "bump()": ["SEEN[0] = 0"],
    "scratch()": ["SCRATCH[0] = {}", "SCRATCH = np.full(3, 0.5)"],
    "cached(2)[0]": ["cached(2)[0] = {}", "cached.cache_clear(); SCALE = {}"],
    "np.linalg.det(MATRIX)": ["MATRIX[0, 0] = {}", "VIEW[0] = {}"],
    "MATRIX.ravel()[1]": ["MATRIX = MATRIX.T", "MATRIX = MATRIX.astype(np.float16).astype(float)"],
    "VIEW.sum()": ["MATRIX[1, 1] = {}"],
    "VIEW.base[0, 0]": ["MATRIX[0, 0] = {}"],
    "BOXES[0][0]": ["BOXES[0][0] = {}"],
    "float(MASKED.sum())": ["MASKED[1] = np.ma.masked", "MASKED[0] = {}"],
    "LIST[-1]": ["LIST.append({})", "LIST.reverse()", "LIST[-1] = {}"],
    "0.1 * len(LIST)": ["LIST.append(None)", "LIST.insert(0, {})"],
    'TABLE["p"]': ['TABLE["p"] = {}'],
    'TABLE.get("r", 0.1)': ['TABLE["r"] = {}'],
    "next(iter(TABLE.values()))": ['TABLE["p"] = TABLE.pop("p")'],
    'NESTED[1][1]["r"] * NESTED[1][0][0]': ['NESTED[1][1]["r"] = {}', "NESTED[1][0][0] = {}"],
    "list(ORDERED.values())[0]": ["ORDERED.move_to_end(next(iter(ORDERED)))"],
    'DEFAULTS["z"]': ["DEFAULTS.clear(); DEFAULTS.default_factory = lambda: {}"],
    "QUEUE[0]": ["QUEUE.append({})", "QUEUE.rotate()"],
    "0.2 * (3 in SET)": ["SET ^= set([3])"],
    "BYTES[0] / 200": ["BYTES[0] += 1"],
    "NUMBERS[0]": ["NUMBERS[0] = {}"],
    "BAG.u": ["BAG.u = {}"],
    "LOCAL.u": ["LOCAL.u = {}"],
    'PROXY["q"]': ['TABLE["q"] = {}'],
    "(WEAK() or model).size": ["twin.size = {}"],
    "PARTIAL()": ['PARTIAL.keywords["extra"] = {}', "helper.shift = {}"],
    "BOUND()": ["BOUND.__self__.rate = {}", "BOUND = Other().gain"],
    'LOOKUP("q")': ['TABLE["q"] = {}', "LOOKUP = ORDERED.get"],
    "GETTER(twin)": ["twin.inner.rate = {}", 'GETTER = operator.attrgetter("size")'],
    "x[CUT].sum()": ["CUT = slice(0, 2)", "CUT = slice(1, None)"],
    "POINT.value[0]": ["POINT.value[0] = {}", "POINT = POINT._replace(value=[{}])"],
    "settings.tolerance": ["settings.tolerance = {}"],
    "(lambda m: m.values[0])(settings)": ["settings.values[0] = {}"],
    'getattr(settings, "late", 0.1)': ["settings.late = {}"],
    "dataclasses.astuple(record)[0]": ["record.level = {}"],
    "ad.stop_gradient(record).level": ["record.level = {}"],
    "dataclasses.replace(record, serial=1).level": ["record.level = {}"],
    "len(TEMPLATE.format(twin)) / 9": ['twin.mode += "c"'],
    "np.sum(duck)": ["MATRIX[0, 0] = {}"],
    "quietly(0.3)": ["line.coeffs[0] = {}"],
    "RECORDS.dtype.names.index('q') / 3": ["RECORDS.dtype.names = RECORDS.dtype.names[::-1]"],
    "len(type(twin).__name__) / 9": ['Model.__name__ += "s"'],
    "LOG.getEffectiveLevel() / 99": ["LOG.level = 10"],
    "no_source()": ["OFFSET = {}", "model.size = {}"],
}
OF_ANY_PROGRAM = [
    *("host.level = {}", "host.body.level = {}", "host.row[1] = {}", "host.body = Body({})"),
    *("Body.drag = {}", "TIMES[1] = {}", "SAMPLES[1] = Sample(1, {})", 'ROWS[2]["w"] = {}'),
    *('ROWS[0]["row"][1] = {}', "host.rng.random()", "host.rng = np.random.default_rng(7)"),
    *("host.scratch = None", "model.unread.append({})", "LOG.disabled = not LOG.disabled"),
]
_LITERAL = re.compile(r"(?<![\w.<>]) (0\.37|0\.5|0\.6|0\.2|0\.1)(?![\w'}])")
_WORLD = compile(WORLD, "<world>", "exec")
linecache.cache["<world>"] = len(WORLD), None, WORLD.splitlines(True), "<world>"


def _with_reads(source, reads, draw):
    source = _LITERAL.sub(
        lambda m: f" np.sin({draw.choice(reads)})" if draw.random() < 0.25 else m[0], source
    )
    unused = "".join(f"{read} + " for read in reads if read not in source)
    before, _, ending = source.rpartition("return np.sin(")
    return f"{before}return np.sin({unused}{ending}"


def _short_program(draw):
    """Most are short, since each change costs a trace."""
    most_loops = draw.choice([0, 0, 0, 1, 1, 1, 1, 2])
    sources = (programs.source_of(draw.getrandbits(32)) for _ in itertools.count())
    return next(x for x in sources if len(re.findall(r"\b(for|while) ", x)) <= most_loops)


class _World:
    def __init__(self, f, call, source):
        self.names, self._call = f.__globals__, call
        self._f, self.host = f, programs.Host()
        for name in ("dice", "file", "stream", "table"):  # any of which may rule out reuse
            if f"host.{name}" not in source:
                delattr(self.host, name)
        logger = type(programs.LOG)("generated", programs.LOG.level)
        logger.handlers = programs.LOG.handlers
        self.names.update(host=self.host, LOG=logger)
        self.names.update(TIMES=list(programs.TIMES), SAMPLES=list(programs.SAMPLES))
        self.names["ROWS"] = [{**row, "row": row["row"].copy()} for row in programs.ROWS]
        exec(_WORLD, self.names)

    def run(self, x):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            value = self._call(self._f)(x.copy(), self.host)
        host, names = self.host, self.names
        state = [host.count, host.level, list(host.log), host.row, host.scratch, host.body.level]
        state += [host.rng.bit_generator.state["state"]["state"] % 9973]
        state += [host.file.tell()] if hasattr(host, "file") else []
        return value, output.getvalue(), [*state, list(names["SEEN"]), names["SCRATCH"]]


def _ours(f):
    return lambda *args: ad.value_and_grad(lambda *xs: f(*xs))(*args)[0]


class _Pair:
    """Two copies of the world: one for plain Python, and one for us."""

    def __init__(self, plain, ours, log):
        self._plain, self._ours, self._log = plain, ours, log

    def change(self, statement):
        self._log.append(statement)
        with contextlib.suppress(AttributeError, TypeError):  # an earlier change is in the way
            for world in (self._plain, self._ours):
                exec(statement, world.names)

    def compare(self, x):
        """Whether our call skipped the Python; None if there is nothing to compare."""
        try:
            value, output, state = self._plain.run(x)
        except Exception:  # a change has broken the program
            return None
        try:
            with counting_traces() as traces:
                got, got_output, got_state = self._ours.run(x)
        except ad.TracingError:
            return None
        np.testing.assert_allclose(got, value, rtol=1e-7, atol=1e-7)
        assert got_output == output
        programs.assert_same_state(got_state, state)
        return not traces()


@contextlib.contextmanager
def worlds(source):
    ad.clear_cache()
    log = []
    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(back_ends, "_is_better_interpreted", mock.Mock(return_value=True)),
        programs.defined(source, "<ours>") as f,
        programs.defined(source, "<plain>") as g,
        programs.noted(f"{source}\nAfter:", log),
    ):
        yield _Pair(_World(g, lambda f: f, source), _World(f, _ours, source), log)


def outcomes_of(seed, most_changes=16):
    """Counts the changes that were made while the call was being reused, and the others."""
    draw, outcomes, x = random.Random(seed), collections.Counter(), programs.X
    reads = draw.sample(sorted(READS), 5)
    with (
        programs.noted(f"Seed {seed}"),
        worlds(_with_reads(_short_program(draw), reads, draw)) as pair,
    ):
        while outcomes.total() < most_changes and not outcomes["traced"]:
            for _ in range(3):
                x = x + draw.choice([1e-3] * 7 + [0.3]) * np.sin(1000 * x)
                if (was_reused := pair.compare(x)) is not False:
                    break
            choices = READS[draw.choice(reads)] if draw.random() < 0.8 else OF_ANY_PROGRAM
            pair.change(draw.choice(choices).format(round(draw.uniform(0.05, 0.95), 4)))
            if was_reused is None or pair.compare(x) is None:
                break
            outcomes["reused" if was_reused else "traced"] += 1
    return outcomes
