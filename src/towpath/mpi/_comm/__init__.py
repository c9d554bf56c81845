"""The communicator, files and windows: mpi4py's interface, on the layers below."""
