/* Follows the source of every kernel for the CPU. The loader sets the two variables: see stacks.c. */

const void *(*tp_call)(void *, long long, void *, void *, void *);
long long tp_stack_bytes;

const void *tp_start(void *args) { return tp_call((void *)tp_main, tp_stack_bytes, args, 0, 0); }
