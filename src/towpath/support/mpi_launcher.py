"""What an MPI launcher tells a process through its environment, which can be read without MPI."""

import os


def launched_ranks() -> int:
    # srun also starts tasks that have nothing to do with one another, and only an MPI job has PMIx or PMI.
    by_slurm = ["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else []
    return _number("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", *by_slurm, default=1)


def launched_rank() -> int:
    return _number("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK", default=0)


def launched_job() -> str:
    """A name that all ranks of a job share. It differs from other jobs' wherever the launcher names them."""
    names = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME", "SLURM_JOB_ID", "SLURM_STEP_ID")
    return " ".join([f"{launched_ranks()} ranks", *(os.environ[name] for name in names if name in os.environ)])


def _number(*names: str, default: int) -> int:
    return next((int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), default)
