/* A GPU kernel with much arithmetic and no loop, in which the constants of its functions would each take a register
   and leave room for few threads. Each dollar name is filled in by compiler/codegen/sources.py. */
$prelude

TP_KERNEL TP_LAUNCH_BOUNDS
$entry($parameters) {
    $prologue
    $invariants
    const i64 lengths[] = {$lengths}, first = (i64)BLOCK * (THREADS * UNROLL) + THREAD;
    if (first >= lengths[0]) return;
    /* Past the end, a thread repeats its first iteration. All its loads come before its stores, so nothing changes. */
#define TP_COUNTER(copy) (first + copy * THREADS < lengths[0] ? first + copy * THREADS : first)
    $interleaved
}
