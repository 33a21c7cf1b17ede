"""The benchmarks' count of kernels and bytes, on a module small enough to count on paper."""

from benchmarks.hlo_costs import Module

TEXT = """HloModule m
%row_to_tape (a: f32[10,8], b: f32[4,8], i: s64[]) -> f32[10,8] {
  %a = f32[10,8]{1,0} parameter(0)
  %b = f32[4,8]{1,0} parameter(1)
  %i = s64[] parameter(2)
  %row = f32[1,8]{1,0} slice(%b), slice={[0:1], [0:8]}
  ROOT %new = f32[10,8]{1,0} dynamic-update-slice(%a, %row, %i, %i)
}
%body (s: (s64[], f32[10,8], f32[4,8])) -> (s64[], f32[10,8], f32[4,8]) {
  %s = (s64[], f32[10,8]{1,0}, f32[4,8]{1,0}) parameter(0)
  %n = s64[] get-tuple-element(%s), index=0
  %tape = f32[10,8]{1,0} get-tuple-element(%s), index=1
  %x = f32[4,8]{1,0} get-tuple-element(%s), index=2
  %f = f32[10,8]{1,0} fusion(%tape, %x, %n), kind=kLoop, calls=%row_to_tape
  %y = f32[4,8]{1,0} copy(%x)
  ROOT %t = (s64[], f32[10,8]{1,0}, f32[4,8]{1,0}) tuple(%n, %f, %y)
}
ENTRY %main (p: (s64[], f32[10,8], f32[4,8]), q: f64[2,2]) -> (f64[2,2], s8[99]) {
  %p = (s64[], f32[10,8]{1,0}, f32[4,8]{1,0}) parameter(0)
  %q = f64[2,2]{1,0} parameter(1)
  %w = (s64[], f32[10,8], f32[4,8]) while(%p), body=%body, config={"known_trip_count":{"n":"10"}}
  ROOT %g = (f64[2,2]{1,0}, s8[99]{0}) custom-call(%q, %q), custom_call_target="__cublas$gemm"
}
"""


def test_trips_slices_copies_and_library_calls():
    found = {k.instruction.name: (k.runs, k.bytes) for k in Module(TEXT).kernels()}
    assert found == {"f": (10, 32 + 8 + 32), "y": (10, 2 * 128), "g": (1, 3 * 32)}
