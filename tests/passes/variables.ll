; Each tagged slot becomes a variable of its own function, or of the helper that was inlined there.
; `second` starts with a stale scope, as a module may before triton-san-scopes has run.
; RUN: %opt -passes=triton-san-scopes,triton-san-variables,verify %s | %FileCheck --implicit-check-not=triton_san.variable
; RUN: (sed 's/"bf16"/"colour"/' %s | %opt -passes=triton-san-variables 2>&1 || true) | %FileCheck --check-prefix=BAD

; BAD: error: malformed !triton_san.variable in first

; CHECK: define void @first() !dbg [[FIRST:![0-9]+]]
; CHECK-NEXT: %pointer = alloca i64, align 8{{$}}
; CHECK-NEXT: #dbg_declare(ptr %pointer, [[POINTER:![0-9]+]], !DIExpression(),
; CHECK-NEXT: %tile = alloca ptr, align 8{{$}}
; CHECK-NEXT: #dbg_declare(ptr %tile, [[TILE:![0-9]+]], !DIExpression(DW_OP_deref),
; CHECK-NEXT: %inlined = alloca i16, align 2{{$}}
; CHECK-NEXT: #dbg_declare(ptr %inlined, [[INLINED:![0-9]+]], !DIExpression(), [[IN_HELPER:![0-9]+]])
; CHECK-NEXT: %unnamed = alloca i32
; CHECK-NEXT: ret void
define void @first() !dbg !10 {
  %pointer = alloca i64, align 8, !dbg !20, !triton_san.variable !{!"out_ptr", !"*f32", i64 1}
  %tile = alloca ptr, align 8, !dbg !21, !triton_san.variable !{!"offsets", !"i32", i64 0, i64 4, i64 8}
  %inlined = alloca i16, align 2, !dbg !22, !triton_san.variable !{!"scale", !"bf16", i64 0}
  %unnamed = alloca i32
  ret void
}

; CHECK: define void @second() !dbg [[SECOND:![0-9]+]]
; CHECK: #dbg_declare(ptr %flag, [[FLAG:![0-9]+]], !DIExpression(),
define void @second() !dbg !11 {
  %flag = alloca i8, !dbg !23, !triton_san.variable !{!"done", !"i1", i64 0}
  ret void
}

; CHECK-DAG: [[FIRST]] = distinct !DISubprogram(name: "first", {{.*}}retainedNodes: [[FIRST_RETAINED:![0-9]+]])
; CHECK-DAG: [[FIRST_RETAINED]] = !{[[POINTER]], [[TILE]]}
; CHECK-DAG: [[POINTER]] = !DILocalVariable(name: "out_ptr", arg: 1, scope: [[FIRST]], {{.*}}line: 1, type: [[TO_FLOAT:![0-9]+]])
; CHECK-DAG: [[TO_FLOAT]] = !DIDerivedType(tag: DW_TAG_pointer_type, baseType: [[FLOAT:![0-9]+]], size: 64)
; CHECK-DAG: [[FLOAT]] = !DIBasicType(name: "float32", size: 32, encoding: DW_ATE_float)
; CHECK-DAG: [[TILE]] = !DILocalVariable(name: "offsets", scope: [[BLOCK:![0-9]+]], {{.*}}line: 3, type: [[ARRAY:![0-9]+]])
; CHECK-DAG: [[BLOCK]] = distinct !DILexicalBlock(scope: [[FIRST]],
; CHECK-DAG: [[ARRAY]] = !DICompositeType(tag: DW_TAG_array_type, {{.*}}size: 1024, elements: [[EXTENTS:![0-9]+]])
; CHECK-DAG: [[EXTENTS]] = !{[[ROWS:![0-9]+]], [[COLUMNS:![0-9]+]]}
; CHECK-DAG: [[ROWS]] = !DISubrange(count: 4,
; CHECK-DAG: [[COLUMNS]] = !DISubrange(count: 8,
; CHECK-DAG: [[INLINED]] = !DILocalVariable(name: "scale", scope: [[HELPER:![0-9]+]],
; CHECK-DAG: [[HELPER]] = distinct !DISubprogram(name: "helper", {{.*}}retainedNodes: [[HELPER_RETAINED:![0-9]+]])
; CHECK-DAG: [[HELPER_RETAINED]] = !{[[INLINED]]}
; CHECK-DAG: [[IN_HELPER]] = !DILocation(line: 21, scope: [[HELPER]], inlinedAt:
; CHECK-DAG: [[FLAG]] = !DILocalVariable(name: "done", scope: [[SECOND]], {{.*}}type: [[BOOL:![0-9]+]])
; CHECK-DAG: [[BOOL]] = !DIBasicType(name: "bool", size: 8, encoding: DW_ATE_boolean)

!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!1}

!0 = distinct !DICompileUnit(language: DW_LANG_C11, file: !2, emissionKind: FullDebug)
!1 = !{i32 2, !"Debug Info Version", i32 3}
!2 = !DIFile(filename: "prog.py", directory: "")
!3 = !DISubroutineType(types: !{null})

!10 = distinct !DISubprogram(name: "first", file: !2, line: 1, type: !3, spFlags: DISPFlagDefinition, unit: !0)
!11 = distinct !DISubprogram(name: "second", file: !2, line: 10, type: !3, spFlags: DISPFlagDefinition, unit: !0)
!12 = distinct !DISubprogram(name: "helper", file: !2, line: 20, type: !3, spFlags: DISPFlagDefinition, unit: !0)
!13 = !DISubprogram(name: "placeholder", file: !2, type: !3, spFlags: 0)
!14 = distinct !DILexicalBlock(scope: !10, file: !2, line: 3)

!20 = !DILocation(line: 1, scope: !10)
!21 = !DILocation(line: 3, scope: !14)
!22 = !DILocation(line: 21, scope: !12, inlinedAt: !21)
!23 = !DILocation(line: 11, scope: !13)
