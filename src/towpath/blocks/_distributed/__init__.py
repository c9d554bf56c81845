"""Operations on a matrix whose blocks are spread over a grid of MPI ranks. One process is a grid of one."""
