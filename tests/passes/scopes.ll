; Two functions share nodes that are scoped to a placeholder, and inline helpers that have the same fault.
; The verifier rejects the input, and accepts what the pass makes of it. A second run changes nothing.
; RUN: ! %opt -passes=verify %s
; RUN: %opt -passes=triton-san-scopes,verify %s | %FileCheck --implicit-check-not=placeholder
; RUN: diff <(%opt -passes=triton-san-scopes %s) <(%opt -passes=triton-san-scopes,triton-san-scopes %s)

; CHECK: @global = global i32 0, !dbg [[GLOBAL_USE:![0-9]+]]
@global = global i32 0, !dbg !40

; CHECK: define void @first(i32 %x) !dbg [[FIRST:![0-9]+]]
; CHECK-NEXT: #dbg_value(i32 %x, [[FIRST_X:![0-9]+]], !DIExpression(), [[FIRST_TOP:![0-9]+]])
; CHECK-NEXT: #dbg_value(i32 %x, [[FIRST_INNER:![0-9]+]], !DIExpression(), [[FIRST_DEEP:![0-9]+]])
; CHECK-NEXT: #dbg_value(i32 %x, [[HELPER_VARIABLE:![0-9]+]], !DIExpression(), [[IN_HELPER:![0-9]+]])
; CHECK-NEXT: call void @external(), !dbg [[IN_GONE:![0-9]+]]
define void @first(i32 %x) !dbg !10 {
    #dbg_value(i32 %x, !20, !DIExpression(), !30)
    #dbg_value(i32 %x, !21, !DIExpression(), !31)
    #dbg_value(i32 %x, !23, !DIExpression(), !32)
  call void @external(), !dbg !33
  ret void, !dbg !30
}

; CHECK: define void @second(i32 %x) !dbg [[SECOND:![0-9]+]]
; CHECK: #dbg_value(i32 %x, [[SECOND_INNER:![0-9]+]], !DIExpression(), [[SECOND_DEEP:![0-9]+]])
; CHECK-NEXT: #dbg_label([[LABEL:![0-9]+]], [[SECOND_DEEP]])
; CHECK-NEXT: br label %loop, !dbg [[SECOND_DEEP]], !llvm.loop [[LOOP:![0-9]+]]
define void @second(i32 %x) !dbg !11 {
  br label %loop
loop:
    #dbg_value(i32 %x, !21, !DIExpression(), !31)
    #dbg_label(!24, !31)
  br label %loop, !dbg !31, !llvm.loop !34
}

; CHECK: define void @helper() !dbg [[HELPER:![0-9]+]]
define void @helper() !dbg !12 {
  ret void
}

; CHECK: define void @undescribed() {
define void @undescribed() {
  ret void
}

; CHECK: declare !dbg [[EXTERNAL:![0-9]+]] void @external()
declare !dbg !13 void @external()

; CHECK-DAG: [[GLOBAL_USE]] = !DIGlobalVariableExpression(var: [[GLOBAL:![0-9]+]],
; CHECK-DAG: [[GLOBAL]] = distinct !DIGlobalVariable(name: "global", scope: [[UNIT:![0-9]+]],
; CHECK-DAG: [[UNIT]] = distinct !DICompileUnit(
; CHECK-DAG: [[EXTERNAL]] = !DISubprogram(name: "external", {{.*}}spFlags: 0)

; CHECK-DAG: [[FIRST]] = distinct !DISubprogram(name: "first", {{.*}}retainedNodes: [[FIRST_RETAINED:![0-9]+]])
; CHECK-DAG: [[FIRST_RETAINED]] = !{[[FIRST_X]], [[UNUSED:![0-9]+]]}
; CHECK-DAG: [[FIRST_X]] = !DILocalVariable(name: "x", arg: 1, scope: [[FIRST]],
; CHECK-DAG: [[UNUSED]] = !DILocalVariable(name: "unused", scope: [[FIRST]],
; CHECK-DAG: [[FIRST_TOP]] = !DILocation(line: 2, column: 5, scope: [[FIRST]])
; CHECK-DAG: [[FIRST_INNER]] = !DILocalVariable(name: "in_block", scope: [[FIRST_BLOCK:![0-9]+]],
; CHECK-DAG: [[FIRST_BLOCK]] = distinct !DILexicalBlock(scope: [[FIRST_OUTER:![0-9]+]], {{.*}}line: 4)
; CHECK-DAG: [[FIRST_OUTER]] = distinct !DILexicalBlock(scope: [[FIRST]], {{.*}}line: 3)
; CHECK-DAG: [[FIRST_DEEP]] = !DILocation(line: 4, column: 9, scope: [[FIRST_BLOCK]])

; An inlined helper's nodes go to the helper, not to the function that it was inlined in.
; CHECK-DAG: [[HELPER_VARIABLE]] = !DILocalVariable(name: "in_helper", scope: [[HELPER_BLOCK:![0-9]+]],
; CHECK-DAG: [[HELPER_BLOCK]] = distinct !DILexicalBlock(scope: [[HELPER]],
; CHECK-DAG: [[IN_HELPER]] = !DILocation(line: 21, column: 5, scope: [[HELPER_BLOCK]], inlinedAt: [[FIRST_DEEP]])
; CHECK-DAG: [[IN_GONE]] = !DILocation(line: 31, column: 5, scope: [[GONE:![0-9]+]], inlinedAt: [[IN_HELPER]])
; CHECK-DAG: [[GONE]] = distinct !DISubprogram(name: "gone", {{.*}}spFlags: DISPFlagDefinition, unit: [[UNIT]]

; CHECK-DAG: [[SECOND]] = distinct !DISubprogram(name: "second", {{.*}}retainedNodes: [[SECOND_RETAINED:![0-9]+]])
; CHECK-DAG: [[SECOND_RETAINED]] = !{[[SECOND_INNER]], [[LABEL]]}
; CHECK-DAG: [[SECOND_INNER]] = !DILocalVariable(name: "in_block", scope: [[SECOND_BLOCK:![0-9]+]],
; CHECK-DAG: [[SECOND_BLOCK]] = distinct !DILexicalBlock(scope: [[SECOND_OUTER:![0-9]+]], {{.*}}line: 4)
; CHECK-DAG: [[SECOND_OUTER]] = distinct !DILexicalBlock(scope: [[SECOND]], {{.*}}line: 3)
; CHECK-DAG: [[LABEL]] = !DILabel(scope: [[SECOND_BLOCK]], name: "again"
; CHECK-DAG: [[SECOND_DEEP]] = !DILocation(line: 4, column: 9, scope: [[SECOND_BLOCK]])
; CHECK-DAG: [[LOOP]] = distinct !{[[LOOP]], [[SECOND_DEEP]]}

!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!1}

!0 = distinct !DICompileUnit(language: DW_LANG_C11, file: !2, emissionKind: FullDebug, globals: !{!40})
!1 = !{i32 2, !"Debug Info Version", i32 3}
!2 = !DIFile(filename: "prog.py", directory: "")
!3 = !DISubroutineType(types: !{null})
!4 = !DIBasicType(name: "int32", size: 32, encoding: DW_ATE_signed)

!10 = distinct !DISubprogram(name: "first", file: !2, line: 1, type: !3, spFlags: DISPFlagDefinition, unit: !0, retainedNodes: !{!20, !22})
!11 = distinct !DISubprogram(name: "second", file: !2, line: 10, type: !3, spFlags: DISPFlagDefinition, unit: !0, retainedNodes: !{!21, !24})
!12 = distinct !DISubprogram(name: "helper", file: !2, line: 20, type: !3, spFlags: DISPFlagDefinition, unit: !0)
!13 = !DISubprogram(name: "external", file: !2, type: !3, spFlags: 0)
!14 = !DISubprogram(name: "placeholder", file: !2, type: !3, spFlags: 0)
!15 = !DISubprogram(name: "helper", file: !2, line: 20, type: !3, spFlags: 0)
!16 = !DISubprogram(name: "gone", file: !2, line: 30, type: !3, spFlags: 0)
!17 = distinct !DILexicalBlock(scope: !14, file: !2, line: 3)
!18 = distinct !DILexicalBlock(scope: !17, file: !2, line: 4)
!19 = distinct !DILexicalBlock(scope: !15, file: !2, line: 21)

!20 = !DILocalVariable(name: "x", arg: 1, scope: !14, file: !2, line: 1, type: !4)
!21 = !DILocalVariable(name: "in_block", scope: !18, file: !2, line: 4, type: !4)
!22 = !DILocalVariable(name: "unused", scope: !14, file: !2, line: 2, type: !4)
!23 = !DILocalVariable(name: "in_helper", scope: !19, file: !2, line: 21, type: !4)
!24 = !DILabel(scope: !18, name: "again", file: !2, line: 4)

!30 = !DILocation(line: 2, column: 5, scope: !14)
!31 = !DILocation(line: 4, column: 9, scope: !18)
!32 = !DILocation(line: 21, column: 5, scope: !19, inlinedAt: !31)
!33 = !DILocation(line: 31, column: 5, scope: !16, inlinedAt: !32)
!34 = distinct !{!34, !31}

!40 = !DIGlobalVariableExpression(var: !41, expr: !DIExpression())
!41 = distinct !DIGlobalVariable(name: "global", scope: !0, file: !2, type: !4, isDefinition: true)
