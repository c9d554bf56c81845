/* A kernel launch, and what hands launches to a driver. */

#pragma once
#include <stddef.h>

typedef struct {
    void *function;                 /* the contract's Function, for a driver that is written in Python */
    void *kernel, *node_function;   /* its native handles: for a launch, and for a node of a graph */
    unsigned blocks, threads, scratch_bytes;
    size_t size;
    char *arguments;                /* the workspace's address, the submission's number, and the kernel's own */
} tp_launch;

/* It serves one stream, and one thread at a time, which does not hold the GIL. */
typedef struct tp_sender {
    /* Returns how many of the launches the driver has taken. If that is not all, it has noted why. */
    int (*send)(struct tp_sender *, tp_launch **launches, int count);
    void *state;
} tp_sender;
