"""A generator of Python programs: objects, aliases, lists, draws, early exits and effects.

Each is compared with plain Python in its value, its gradient, its output and the state that it
leaves. Our side runs in NumPy, so a program takes milliseconds.
"""

import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import linecache
import logging
import random
import re
import textwrap
import warnings
from unittest import mock

import numpy as np
from tqdm import tqdm

import autodiff as ad
from lowering.passes.optimiser import optimise
from lowering.runtime import back_ends
from lowering.runtime.inspection import traced_region
from tests.support import kernels
from tracer.ir import evaluate

X = np.array([0.31, -0.74, 1.13])
DIRECTION = np.array([0.53, 0.29, -0.81])


class Body:
    drag = 0.25

    def __init__(self, level):
        self.level = level

    @property
    def double(self):
        return 2 * self.level

    @property
    def clipped(self):
        return self.level if self.level > 0.1234 else 0.5 * np.sin(self.level)

    def fill(self, amount):
        self.level += amount
        if self.level > 1.234:
            self.level = 0.5 * self.level

    def __add__(self, other):
        return Body(np.sin(self.level + other.level))

    def __rmul__(self, factor):
        return Body(factor * self.level)

    def __lt__(self, other):
        return self.level < other.level - 0.0123

    @double.setter
    def double(self, value):
        self.level = value / 2


class Tank:
    def __init__(self, level):
        self.body, self.history = Body(level), [level]

    def step(self, inflow):
        self.body.fill(inflow)
        self.history.append(self.body.level)


Sample = collections.namedtuple("Sample", "time value")
TIMES = [0.1 * n for n in range(17)]
SAMPLES = [Sample(n, np.cos(n)) for n in range(17)]
ROWS = [{"w": 0.1 * n, "row": np.full(3, np.sin(n))} for n in range(17)]


class _ToStdout(logging.Handler):
    def emit(self, record):
        print(record.levelname, record.getMessage())


LOG = logging.Logger("generated", logging.INFO)
LOG.addHandler(_ToStdout())


@dataclasses.dataclass
class Record:
    level: float
    serial: int = dataclasses.field(default_factory=int)

    @functools.cached_property
    def double(self):
        return 2 * self.level


class Host:
    """What a program can change outside itself."""

    def __init__(self):
        self.count, self.level, self.log = 0, 0.5, []
        self.stream, self.rng = itertools.count(), np.random.default_rng(1)
        self.table = collections.defaultdict(itertools.count().__next__)
        self.row, self.scratch, self.body = np.array([0.2, 0.4, 0.6]), None, Body(0.7)
        self.file, self.dice = io.StringIO(), random.Random(1)
        self.grid = functools.lru_cache(lambda n: np.linspace(0, 1, n))

    @property
    def ticket(self):
        self.count += 1
        return self.count

    def state(self):
        own = self.count, self.level, self.log, self.row, self.scratch, self.body.level
        own += self.file.tell(), self.dice.random()
        return [*own, next(self.stream), self.rng.random(), len(self.table), self.grid(3)]


# For each name: its definition, and its term in the result. A program has those that it uses.
NAMES = {
    "a": ("a = x[0]", "a"),
    "b": ("b = 0", "2 * b"),
    "c": ("c = 0.6", "c"),
    "k": ("k = 1", "0.1 * k"),
    "i": ("i = 0", ""),
    "j": ("j = 0", ""),
    "flag": ("flag = False", "flag"),
    "u": ("u = x * 1.0", "u @ x"),
    "v": ("v = np.zeros(3)", "v.sum()"),
    "p": ('p = {"v": x[1]}', 'p["v"]'),
    "q": ('q = {"v": 0.3}', '0.7 * q["v"]'),
    "items": ("items = [x[2], 0.2]", "sum(items)"),
    "o": ("o = Body(x[1])", "o.level"),
    "w": ("w = Body(0.4)", "0.3 * w.level"),
    "r": ("r = Record(x[2])", "r.level"),
    "it": ("it = iter([0.5, 0.25, 0.75] * 40)", ""),
    "tally": ("tally = 0.0", "tally"),
    "add": ("def add(z):\n    nonlocal tally\n    tally += z\n    return tally", ""),
    "find": ("def find(y):\n for z in u:\n  if z > y:\n   return z\n return False", ""),
    "ordered": ('def ordered(s, t):\n if s["v"] > t["v"] + 0.01:\n  return s, t\n return t, s', ""),
    "ys": ("ys = [a]", "np.mean(ys) + 0.01 * len(ys)"),
    "zs": ("zs = []", "np.sum([z[0] * z[1].sum() for z in zs])"),
    "bodies": ("bodies = []", "np.sum([z.level for z in bodies])"),
    "slots": ("slots = [0.0] * 3", "np.array(slots) @ x"),
    "last": ("last = collections.deque([0.1, a], maxlen=3)", "last[0] + sum(last)"),
    "queue": ("queue = collections.deque([0.2, a])", "queue[0] - queue[-1]"),
    "tank": ("tank = Tank(x[0])", "np.stack(tank.history).mean()"),
    "series": ('series = {"y": []}', 'sum(series["y"])'),
    "grown": ("grown = x[:1] * 1.0", "grown.sum() / (1 + len(grown))"),
    "halves": ("def halves(n):\n    for m in range(n):\n        yield a / (m + 2)", ""),
}

# A word in angle brackets stands for a choice from its own list.
GRAMMAR = {
    "NUMBER": [
        *("a", "b", "c", "a", "b", "0.37", "x[<INDEX>]", "<ARRAY>[<INDEX>]", "0.1 * k", "0.1 * i"),
        *('<DICT>["v"]', "<OBJECT>.level", "<OBJECT>.double", "items[-1]", "items[0]", "tally"),
        *("host.level", "host.row[<INDEX>]", "<ARRAY>.sum()", "r.level", "o.drag"),
        *("ys[-1]", "<LISTED>", "<SLICED>"),
    ],
    "SLICED": [
        *("<PART>.sum()", "np.sum(np.sin(<PART>) ** 2)", "0.1 * len(<PART>)", "sum(<PART>)"),
        *("<PART>.max(initial=0.0123)", "u[:i] @ v[:i][::-1]", "np.cumsum(<PART>)[-1:].sum()"),
    ],
    "PART": [
        *("<ARRAY>[:i]", "<ARRAY>[j:]", "<ARRAY>[k % 3 : i]", "<ARRAY>[i::-1]", "host.row[:j]"),
        *(
            "<ARRAY>[x > <NUMBER> + 0.0123]",
            "<ARRAY>[np.nonzero(u > 0.1234)]",
            "grown",
            "grown[i:]",
        ),
    ],
    "RESIZING": [
        *("<PART>[:] = <VALUE>", "<ARRAY>[:i] += <VALUE>", "<ARRAY>[j:] = np.sin(u[j:])"),
        *("<ARRAY>[v > 0.1234] *= <VALUE>", "grown = np.append(grown, <VALUE>)", "grown = <PART>"),
        *("grown = grown[grown > 0.1234]", "grown = grown[1:] * 0.9", "grown *= <VALUE>"),
        *("for c in <PART>:\n    a = np.sin(a + c)", "host.scratch = <PART>.sum() * x"),
    ],
    "LISTED": [
        *("ys[0]", "0.1 * len(ys)", "slots[<INDEX>]", "last[0]", "last[-1]", "np.mean(last)"),
        *("tank.body.level", "tank.history[-1]", "TIMES[i % 17]", "SAMPLES[j % 17].value"),
        *("queue[0]", "np.mean(ys[-2:])"),
    ],
    "VALUE": [
        *("<NUMBER>", "np.sin(<NUMBER> + <NUMBER>)", "np.tanh(<NUMBER> * <NUMBER> + 0.2)"),
        *("0.5 * <NUMBER>", "(<NUMBER> if <TEST> else <NUMBER>)", "max(<NUMBER>, 0.0517)"),
        *("np.sin(<NUMBER> - x[<INDEX>])", "<RARE_VALUE>"),
    ],
    "RARE_VALUE": [
        *("next(it)", "0.1 * next(host.stream)", "0.1 * host.ticket", "host.rng.random()"),
        *("0.1 * host.table[i]", "r.double", "<OBJECT>.clipped", "np.sin(add(<NUMBER>))"),
        *("np.sin(sum(halves(2)))", "np.sin(sum([z * <NUMBER> for z in <ARRAY>]))", "0", "1"),
        *("0.1 * np.fromiter(host.stream, float, 2).sum()", "np.sin(host.grid(3) @ <ARRAY>)"),
        *("min(z * z for z in (a, c + 0.013))", "np.sin(sum(map(abs, items)))", "(c := <NUMBER>)"),
        *("float(<TEST>)", "sorted([a, c + 0.0171])[0]", '<DICT>.get("w", 0.1)'),
        *("host.rng.normal(<NUMBER>, 0.1 + a * a)", "host.rng.uniform(-1 - a * a, 1 + c * c)"),
        *("host.rng.exponential(0.1 + a * a)", "host.rng.lognormal(np.sin(a), 0.1, 2).mean()"),
        *("np.sin(sum(t * <NUMBER> for t in TIMES))", "np.mean(list(halves(10)))"),
        "np.mean([np.sin(s.value * <NUMBER>) for s in SAMPLES if s.time % 2])",
    ],
    "INDEX": ["0", "-1", "i % 3", "j % 3", "k % 3"],
    "TEST": [
        *("<NUMBER> > 0.2345", "x[<INDEX>] < 0.123", "<NUMBER> < <NUMBER> - 0.0321", "flag"),
        *("i > 0", "k % 2 == 0", "not flag", "(<TEST> and <TEST>)", "(<TEST> or <TEST>)"),
        "<RARE_TEST>",
    ],
    "RARE_TEST": [
        *("isinstance(b, int)", "type(c) is float", "flag is False"),
        "find(<NUMBER> + 0.0123) is False",
        *("p is q", "u is v", "o is w", "host.scratch is None", "-0.456 < <NUMBER> < 0.567"),
        *("isinstance(a, np.floating)", "0.75 in it", "any(z > 0.456 for z in <ARRAY>)"),
        *("o < w", "len(ys) > 2"),
    ],
    "VARIABLE": ["a", "b", "c"],
    "ARRAY": ["u", "v"],
    "DICT": ["p", "q"],
    "OBJECT": ["o", "w", "host.body"],
    "PLACE": [
        *("<VARIABLE>", "<VARIABLE>", "<VARIABLE>", "<ARRAY>[<INDEX>]", '<DICT>["v"]'),
        *("<OBJECT>.level", "items[0]", "r.level", "host.level", "<RARE_PLACE>"),
    ],
    "RARE_PLACE": ["slots[<INDEX>]", "o.double", "tank.body.level", "ys[-1]", "host.row[<INDEX>]"],
    "SIMPLE": [
        *("<PLACE> = <VALUE>", "<PLACE> = <VALUE>", "<PLACE> += <VALUE>", "<PLACE> *= <VALUE>"),
        *("k += 1", "flag = <TEST>", "a, b = b, <VALUE>", "<ALIASING>", "<ALIASING>", "<EFFECT>"),
        *("<GATHERING>", "<GATHERING>", "<RESIZING>"),
    ],
    "GATHERING": [
        *("ys.append(<VALUE>)", "ys.append(<VALUE>)", "ys.extend([<VALUE>, a])", "ys += [<VALUE>]"),
        *("zs.append((<VALUE>, <ARRAY>))", "zs.append((a, <ARRAY>.copy()))", "tank.step(<VALUE>)"),
        *("last.append(<VALUE>)", "queue.append(<VALUE>)\nc = queue.popleft()", "queue.rotate()"),
        *('series["y"].append(<VALUE>)', "ys.append(a)\nif len(ys) > 3:\n    ys.pop(0)"),
        *("print(f'{i}: {<NUMBER>:.3f}', end=' ')", 'LOG.info("%d %.3f", k, <NUMBER>)'),
        *("w = 0.5 * o", "np.multiply(<ARRAY>, 0.5, out=host.row)", "bodies.append(o)"),
        *("o = Body(<VALUE>)\nbodies.append(o)", "bodies.append(o)\no = o + w"),
        *("if bodies:\n    bodies[len(bodies) // 2].level += 0.1", "if zs:\n    zs[0][1][0] += 1"),
    ],
    "ALIASING": [
        *("p = q", "p, q = q, p", 'p = {"v": <VALUE>}', "q = dict(p)", "p, q = ordered(p, q)"),
        *("u = v", "u, v = v, u", "v = u[::-1]", "u = np.sin(u + v)", "v = u.copy()", "u += v"),
        *("v[:] = <VALUE>", "u = u if <TEST> else v", "o = w", "o, w = w, o", "o = Body(<VALUE>)"),
        *("w = o + w", "<OBJECT>.fill(<VALUE>)", "r = Record(<VALUE>)", "w = host.body"),
        *("items = [<VALUE>, items[0]]", "items = items[::-1]", 'p = q = {"v": <VALUE>}'),
        *("r = dataclasses.replace(r, level=<VALUE>)", '<DICT>["w"] = <VALUE>', "k = k + k % 5"),
    ],
    "EFFECT": [
        *("host.count += 1", "host.log.append(i)", "host.log.append(<VALUE>)", "add(<VALUE>)"),
        *("items.append(<VALUE>)", 'print("{:.3f}".format(<NUMBER>))', "print(k, flag)"),
        *("items.reverse()", 'host.file.write(".")', "c = host.dice.random()"),
        *("np.cos(host.row, out=host.row)", "host.row[i % 3] += 0.1", "c, b = next(it), b"),
        *("host.scratch = <ARRAY> * 2", "host.log += [k]", "o.drag = <VALUE>", 'p.pop("w", 0)'),
        "if host.scratch is None:\n    host.scratch = np.zeros(3)\nhost.scratch[:] += <VALUE>",
    ],
    "ITEMS": [
        *("range(3)", "range(3)", "range(4, 0, -2)", "range(i)", "range(k % 4)", "(0, 2)"),
        *("range(2)", "itertools.islice(host.stream, 2)", "range(10)", "range(10)", "range(9)"),
        *("list(range(17))", "tqdm(range(9), disable=True)", "range(26)"),
    ],
    "COMPOUND": [
        *("for <COUNTER> in <ITEMS>:\n<LOOP>", "for <COUNTER> in <ITEMS>:\n<LOOP>"),
        *("if <TEST>:\n<BLOCK>", "if <TEST>:\n<BLOCK>\nelse:\n<BLOCK>", "<RARE_COMPOUND>"),
        *("for <COUNTER>, c in enumerate(<ARRAY>):\n<LOOP>", "<RARE_COMPOUND>"),
    ],
    "RARE_COMPOUND": [
        "if <TEST>:\n<BLOCK>\nelif <TEST>:\n<BLOCK>",
        "for <COUNTER> in <ITEMS>:\n<LOOP>\nelse:\n<BLOCK>",
        "<FUEL> = 0\nwhile <FUEL> < 3 and <TEST>:\n    <FUEL> += 1\n<LOOP>",
        "for i, j in itertools.product(range(3), range(3)):\n<LOOP>",
        "for i, j in np.ndindex(3, 3):\n<LOOP>",
        "for <COUNTER>, c in SAMPLES:\n<LOOP>",
        'for row in ROWS:\n    c = row["w"] * row["row"] @ x\n<LOOP>',
        "for c in halves(9):\n<LOOP>",
        "<FUEL> = 0.0\nwhile <FUEL> < 0.55:\n    <FUEL> += 0.1\n<LOOP>",
        "if i % 2 == 0:\n    z = <VALUE>\nelif i % 2 == 1:\n    z = <VALUE>\nc = z",
        "try:\n    c = TIMES[k + 5 * i]\n<BLOCK>\nexcept IndexError:\n<BLOCK>",
        "for c, <COUNTER> in zip(it, range(2)):\n<LOOP>",
        "with contextlib.suppress(KeyError):\n    c = {0: c}[i]\n<BLOCK>",
        "with contextlib.suppress(ValueError):\n    if <TEST>:\n        raise ValueError\n<BLOCK>",
        "with np.errstate(all='ignore'):\n<BLOCK>",
        "try:\n    assert <TEST>\n<BLOCK>\nexcept AssertionError:\n<BLOCK>",
        "try:\n<BLOCK>\nfinally:\n    k += 1",
        "match (i == 0, flag):\n    case (True, _):\n<CASE>\n    case (_, False):\n<CASE>",
        "match b:\n    case int():\n<CASE>\n    case _:\n<CASE>",
    ],
}
WORD = re.compile(r"<([A-Z_]+)>")


def _expanded(word, draw, depth, in_loop):
    def block(indent, in_loop):
        lines = [_statement(draw, depth + 1, in_loop) for _ in range(draw.choice([1, 1, 2, 3]))]
        return textwrap.indent("\n".join(lines), " " * indent)

    special = {
        "BLOCK": lambda: block(4, in_loop),
        "CASE": lambda: block(8, in_loop),
        "LOOP": lambda: block(4, True),
        "COUNTER": lambda: "ij"[depth % 2],
        "FUEL": lambda: f"fuel_{depth}",
    }
    if word in special:
        return special[word]()
    return WORD.sub(lambda m: _expanded(m[1], draw, depth, in_loop), draw.choice(GRAMMAR[word]))


def _statement(draw, depth, in_loop):
    if depth and draw.random() < 0.12:
        way = draw.choice(["return np.sin(a + b) * x[1]", *["break", "continue"] * 2 * in_loop])
        return f"if {_expanded('TEST', draw, depth, in_loop)}:\n    {way}"
    is_compound = draw.random() < (0.6, 0.25, 0.1, 0)[depth]
    return _expanded("COMPOUND" if is_compound else "SIMPLE", draw, depth, in_loop)


def source_of(seed):
    draw = random.Random(seed)
    body = "\n".join(_statement(draw, 0, False) for _ in range(draw.randint(1, 3)))
    used = _names_in(body)
    used |= _names_in("\n".join(NAMES[name][0] for name in used))
    definitions, terms = zip(*(x for name, x in NAMES.items() if name in used | {"a"}), strict=True)
    ending = f"return np.sin({' + '.join(filter(None, terms))} + host.level + host.body.level)"
    return "def f(x, host):\n" + textwrap.indent("\n".join([*definitions, body, ending]), "    ")


def _names_in(code):
    return NAMES.keys() & re.findall(r'(?<![\w."])\w+', code)


@contextlib.contextmanager
def defined(source, name):
    namespace = {**globals(), "__name__": "generated", "tqdm": tqdm}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    try:
        exec(compile(source, name, "exec"), namespace)
        yield namespace["f"]
    finally:
        del linecache.cache[name]


@contextlib.contextmanager
def noted(text, log=()):
    try:
        yield
    except Exception as error:
        error.add_note("\n".join([text, *log]))
        raise


def _observed(call):
    host = Host()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        result = call(host)
    return result, output.getvalue(), host.state()


def assert_same_state(got, expected):
    assert type(got) is type(expected), f"a {type(got)} is left for a {type(expected)}"
    if type(expected) is list:
        assert len(got) == len(expected), f"{got} is left for {expected}"
        for pair in zip(got, expected, strict=True):
            assert_same_state(*pair)
    elif expected is not None:
        np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-9)


def _with_noise(f):
    """Its value if each `sin` rounded otherwise, which shows a huge sum or an unstable point."""
    with mock.patch.object(np, "sin", lambda x, sin=np.sin: sin(x * (1 + 4e-16)) + 4e-16):
        return _observed(lambda host: f(X.copy(), host))[0]


def compare(f, is_compiled=False, wrap=lambda f: f):
    """Raise if we differ from Python. Returns "same", "refused", or "unfit" for a poor program."""

    def plain(step):
        return _observed(lambda host: f(X + step * DIRECTION, host))

    def bare(host):
        return ad.value_and_grad(wrap(f))(X, host)

    def compiled(host):  # which has no values to fall back on
        region = traced_region(lambda x: ad.value_and_grad(wrap(f))(x, host), (X,))
        return (kernels.run if kernels.FORCED else evaluate)(optimise(region), [X])

    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(back_ends, "_is_better_interpreted", lambda *_: not kernels.FORCED),
    ):
        try:
            (ahead, *_), (value, output, state), (behind, *_) = [plain(x) for x in (1e-6, 0, -1e-6)]
        except (StopIteration, OverflowError):
            return "unfit"
        if abs(_with_noise(f) - value) > 1e-11:  # rounding would decide the slope
            return "unfit"
        if not abs(ahead - 2 * value + behind) < 1e-9:  # a kink, a jump or a huge slope
            return "unfit"
        try:
            (got, gradient), got_output, got_state = _observed(compiled if is_compiled else bare)
        except ad.TracingError:
            return "refused"
        except (AssertionError, ValueError, IndexError) as error:
            said = f"{error} {getattr(error, '__notes__', '')}"
            if not (is_compiled and re.search("in a compiled branch|too late for an `ex", said)):
                raise
            return "refused"
    np.testing.assert_allclose(got, value, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(gradient @ DIRECTION, (ahead - behind) / 2e-6, rtol=1e-4, atol=1e-6)
    if not is_compiled:
        assert got_output == output
        assert_same_state(got_state, state)
    return "same"


def outcome_of(seed):
    """Every fourth program is traced as under `compile`, and every third under `ad.trace`."""
    source = source_of(seed)
    with defined(source, f"<program {seed}>") as f, noted(f"Program {seed}:\n{source}"):
        return compare(f, seed % 4 == 3, *[ad.trace] * (seed % 3 == 2))
