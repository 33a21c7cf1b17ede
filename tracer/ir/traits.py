"""The properties that an op declares, by which passes and rule tables select ops."""

import enum


class Trait(enum.Enum):
    ELEMENTWISE = "works element by element, on operands of one shape"
    REDUCTION = "combines the elements along `dimensions`"
    RELAYOUT = "gives all of its operand in another shape: a reshape, transpose or broadcast"
    SHIFT = "moves elements along their axes, as padding or reversing does"
    READ = "reads a part of its first operand"
    WRITE = "changes a part of its first operand, which XLA can do in place"
    SCATTER = "is a write at arrays of indices"
    DERIVATIVE = "is a transform that differentiates its region"
    EFFECT = "must run even if nothing uses its results"
    RANDOM = "gives other numbers each time, so that it can be neither merged nor run again"
    OPAQUE = "is too costly or unsafe to evaluate while a program is optimised"
    HOST = "has no spelling in StableHLO: a program calls its NumPy evaluation"
    COSTLY = "does more work than reading its result would take"
    SLOW = "takes XLA 8 ns or more for an element, where storing and reading one takes about 3"

    __hash__ = object.__hash__  # an enum's own is written in Python, and passes ask for each node
