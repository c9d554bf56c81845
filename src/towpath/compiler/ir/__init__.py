"""The typed intermediate representation (IR) of a kernel, and the means to build it."""
