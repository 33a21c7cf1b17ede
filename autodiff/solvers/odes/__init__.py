"""Initial value problems.

The value comes from one loop, which is not differentiated (`integration.py`). Its steps suit the
state alone, and may be far too long for a derivative, as when the state is at rest. So derivatives
are those of a second solve, whose steps also suit a tangent (`planning.py`, `shadowing.py`).
"""
