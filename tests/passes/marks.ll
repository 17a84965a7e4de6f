; Only tensor accesses are instrumented, and only the functions that have one.
; RUN: %opt -passes='triton-san-marks<address>,verify' %s | %FileCheck -DSANITIZER=address
; RUN: %opt -passes='triton-san-marks<thread>,verify' %s | %FileCheck -DSANITIZER=thread
; RUN: %opt -passes='triton-san-marks<address>,asan' %s | %FileCheck --check-prefix=ASAN --implicit-check-not='call void @__asan_report'
; RUN: %opt -passes='triton-san-marks<thread>,function(tsan)' %s | %FileCheck --check-prefix=TSAN --implicit-check-not='call void @__tsan_{{read|write|func_entry}}'

target triple = "x86_64-unknown-linux-gnu"

; CHECK: define void @copy({{.*}}) [[ON:#[0-9]+]] {
; CHECK-NEXT: load i32, ptr %tile, align 4, !nosanitize
; CHECK-NEXT: store i32 %value, ptr %tensor, align 4, !triton_san.tensor !{{[0-9]+$}}
; ASAN: define void @copy
; ASAN: call void @__asan_report_store4
; TSAN: define void @copy
; TSAN: call void @__tsan_func_entry
; TSAN: call void @__tsan_write4(ptr %tensor)
define void @copy(ptr %tensor, ptr %tile) {
  %value = load i32, ptr %tile, align 4
  store i32 %value, ptr %tensor, align 4, !triton_san.tensor !0
  ret void
}

; CHECK: define void @tiles_only({{.*}}) [[OFF:#[0-9]+]] {
; ASAN: define void @tiles_only
; TSAN: define void @tiles_only
define void @tiles_only(ptr %tile) {
  store i32 0, ptr %tile, align 4
  call void @elsewhere()
  ret void
}

; CHECK: declare void @elsewhere(){{$}}
declare void @elsewhere()

; CHECK: attributes [[ON]] = { sanitize_[[SANITIZER]] }
; CHECK: attributes [[OFF]] = { disable_sanitizer_instrumentation }

!0 = !{}
