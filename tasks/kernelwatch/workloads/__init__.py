"""Users' own calls and tensors, and the files that hold them."""

from kernelwatch.workloads.model import Call, LeftOut, Tensor, UnfitError, Workload
from kernelwatch.workloads.naming import WorkloadText, absolute_workload, read_workload

__all__ = ["Call", "LeftOut", "Tensor", "UnfitError", "Workload", "WorkloadText", "absolute_workload", "read_workload"]
