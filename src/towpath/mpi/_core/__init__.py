"""What every MPI call needs: mpi4py, each communicator's state, progress, and a clean end to the job."""
