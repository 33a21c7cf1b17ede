"""What stands between XLA and a kernel, in LLVM's IR: the handler, and sharing out its tasks."""

from __future__ import annotations

from collections.abc import Sequence

from lowering.xla import ffi
from lowering.xla.ffi import Offset

LAUNCH = "autodiff_launch"


def _field(name: str, structure: str, offset: int | str, type: str = "ptr") -> str:
    return f"""{name}.at = getelementptr i8, ptr {structure}, i64 {offset}
  {name} = load {type}, ptr {name}.at"""


def launcher(version: tuple[int, int]) -> str:
    """The module that all handlers share.

    The calling thread works on the tasks too, and waits only for those that others have begun. So
    a busy pool cannot block it. A helper may start after the call has returned: hence the job is
    on the heap, and whoever leaves it last frees it.
    """
    return f"""
%Job = type {{ptr, ptr, i64, i64, i64, i64}}  ; task, frame, tasks, begun, finished, owners
declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @sched_yield()

define internal void @work(ptr %job) {{
  %task = load ptr, ptr %job
  {_field("%frame", "%job", 8)}
  {_field("%tasks", "%job", 16, "i64")}
  %begun = getelementptr %Job, ptr %job, i32 0, i32 3
  %finished = getelementptr %Job, ptr %job, i32 0, i32 4
  br label %claim
claim:
  %number = atomicrmw add ptr %begun, i64 1 seq_cst
  %exists = icmp slt i64 %number, %tasks
  br i1 %exists, label %run, label %done
run:
  call void %task(ptr %frame, i64 %number)
  atomicrmw add ptr %finished, i64 1 seq_cst
  br label %claim
done:
  ret void
}}

define internal void @leave(ptr %job) {{
  %owners = getelementptr %Job, ptr %job, i32 0, i32 5
  %before = atomicrmw sub ptr %owners, i64 1 seq_cst
  %is_last = icmp eq i64 %before, 1
  br i1 %is_last, label %last, label %done
last:
  call void @free(ptr %job)
  br label %done
done:
  ret void
}}

define internal void @help(ptr %job) {{
  call void @work(ptr %job)
  call void @leave(ptr %job)
  ret void
}}

; Call a function of XLA's API, with up to two arguments after the context. False if it fails.
define internal i1 @ask(ptr %frame, i64 %offset, i64 %size, ptr %first, ptr %second) {{
  %request = alloca {{i64, ptr, ptr, ptr, ptr}}
  {_field("%api", "%frame", Offset.FRAME_API)}
  {_field("%context", "%frame", Offset.FRAME_CONTEXT)}
  {_field("%function", "%api", "%offset")}
  %a = insertvalue {{i64, ptr, ptr, ptr, ptr}} zeroinitializer, i64 %size, 0
  %b = insertvalue {{i64, ptr, ptr, ptr, ptr}} %a, ptr %context, 2
  %c = insertvalue {{i64, ptr, ptr, ptr, ptr}} %b, ptr %first, 3
  %d = insertvalue {{i64, ptr, ptr, ptr, ptr}} %c, ptr %second, 4
  store {{i64, ptr, ptr, ptr, ptr}} %d, ptr %request
  %error = call ptr %function(ptr %request)
  %is_fine = icmp eq ptr %error, null
  br i1 %is_fine, label %done, label %failed
failed:
  {_field("%destroy", "%api", Offset.API_DESTROY_ERROR)}
  %e = insertvalue {{i64, ptr, ptr}} {{i64 24, ptr null, ptr null}}, ptr %error, 2
  store {{i64, ptr, ptr}} %e, ptr %request
  call void %destroy(ptr %request)
  br label %done
done:
  ret i1 %is_fine
}}

define internal void @share(ptr %frame, ptr %task, i64 %tasks, ptr %job) {{
start:
  %threads.at = alloca i64
  store i64 1, ptr %threads.at
  call i1 @ask(ptr %frame, i64 {Offset.API_COUNT_THREADS}, i64 32, ptr %threads.at, ptr null)
  %threads = load i64, ptr %threads.at
  %workers = call i64 @llvm.smin.i64(i64 %threads, i64 %tasks)
  %a = insertvalue %Job {{ptr null, ptr null, i64 0, i64 0, i64 0, i64 1}}, ptr %task, 0
  %b = insertvalue %Job %a, ptr %frame, 1
  %c = insertvalue %Job %b, i64 %tasks, 2
  store %Job %c, ptr %job
  %finished = getelementptr %Job, ptr %job, i32 0, i32 4
  %owners = getelementptr %Job, ptr %job, i32 0, i32 5
  br label %recruit
recruit:
  %recruited = phi i64 [1, %start], [%more, %schedule]
  %lacks_one = icmp slt i64 %recruited, %workers
  br i1 %lacks_one, label %schedule, label %join
schedule:
  %more = add i64 %recruited, 1
  atomicrmw add ptr %owners, i64 1 seq_cst
  %is_queued = call i1 @ask(ptr %frame, i64 {Offset.API_SCHEDULE}, i64 40, ptr @help, ptr %job)
  br i1 %is_queued, label %recruit, label %refused
refused:
  call void @leave(ptr %job)
  br label %join
join:
  call void @work(ptr %job)
  br label %test
test:
  %so_far = load atomic i64, ptr %finished seq_cst, align 8
  %is_over = icmp eq i64 %so_far, %tasks
  br i1 %is_over, label %done, label %wait
wait:
  call i32 @sched_yield()
  br label %test
done:
  call void @leave(ptr %job)
  ret void
}}

define ptr @{LAUNCH}(ptr %frame, ptr %task, i64 %tasks) {{
  {_field("%extension", "%frame", Offset.FRAME_EXTENSION)}
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %execute, label %extended
extended:
  {_field("%type", "%extension", Offset.EXTENSION_TYPE, "i32")}
  %is_query = icmp eq i32 %type, {ffi.METADATA_EXTENSION}
  br i1 %is_query, label %describe, label %execute
describe:  ; the version, and no traits
  {_field("%metadata", "%extension", Offset.EXTENSION_METADATA)}
  %version = getelementptr i8, ptr %metadata, i64 {Offset.METADATA_VERSION}
  store {{i64, ptr, i32, i32, i32}} {{i64 24, ptr null, i32 {version[0]}, i32 {version[1]}, i32 0}}, ptr %version
  ret ptr null
execute:
  %is_single = icmp eq i64 %tasks, 1
  br i1 %is_single, label %alone, label %allocate
allocate:
  %job = call ptr @malloc(i64 48)
  %has_job = icmp ne ptr %job, null
  br i1 %has_job, label %shared, label %alone
shared:
  call void @share(ptr %frame, ptr %task, i64 %tasks, ptr %job)
  ret ptr null
alone:
  %number = phi i64 [0, %execute], [0, %allocate], [%next, %alone]
  call void %task(ptr %frame, i64 %number)
  %next = add i64 %number, 1
  %goes_on = icmp slt i64 %next, %tasks
  br i1 %goes_on, label %alone, label %done
done:
  ret ptr null
}}
declare i64 @llvm.smin.i64(i64, i64)
"""


def handler(
    operands: Sequence[int], results: int, scratch: Sequence[int], scratch_bytes: int, tasks: int
) -> str:
    """`@handler`, which calls `@kernel` with these of its operands, its results, and pointers at
    these offsets into the `scratch` memory. That is one more result, with a part for each task."""
    lines = [
        _field("%operands", "%frame", Offset.FRAME_OPERANDS),
        _field("%results", "%frame", Offset.FRAME_RESULTS),
    ]
    buffers = [("operands", i) for i in operands]
    buffers += (("results", i) for i in range(results + bool(scratch)))
    for kind, i in buffers:
        lines.append(_field(f"%{kind}{i}.buffer", f"%{kind}", 8 * i))
        lines.append(_field(f"%{kind}{i}", f"%{kind}{i}.buffer", Offset.BUFFER_DATA))
    pointers = [f"%{kind}{i}" for kind, i in buffers]
    if scratch:
        lines.append(
            f"%own = getelementptr [{scratch_bytes} x i8], ptr {pointers.pop()}, i64 %number"
        )
        lines += (f"%part{at} = getelementptr i8, ptr %own, i64 {at}" for at in scratch)
        pointers += (f"%part{at}" for at in scratch)
    lines.append(f"call void @kernel(i64 %number{''.join(f', ptr {x}' for x in pointers)})")
    body = "\n  ".join(lines)
    return f"""
declare ptr @{LAUNCH}(ptr, ptr, i64)

define internal void @task(ptr %frame, i64 %number) {{
  {body}
  ret void
}}

define ptr @handler(ptr %frame) {{
  %error = call ptr @{LAUNCH}(ptr %frame, ptr @task, i64 {tasks})
  ret ptr %error
}}
"""
