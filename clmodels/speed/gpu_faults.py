"""Whether a machine has an NVIDIA GPU, and why PyTorch cannot use it."""

import os
from pathlib import Path

import torch

#: The driver makes one such file per GPU, whether or not PyTorch can use it.
_DEVICE_FOLDER, _DEVICE_FILES = Path("/dev"), "nvidia[0-9]*"
_NONE_VISIBLE = "No CUDA GPUs are available"
_DRIVER_FAULTS = (
    "driver on your system is too old",
    "driver version is insufficient",
    "unsupported display driver",
    "forward compatibility was attempted",
)
_OTHER_BUILD = "install a PyTorch build for {} (see https://pytorch.org/get-started/locally/)"


def has_gpu(error: Exception) -> bool:
    """Whether there is a GPU for this process, given the `error` of an attempt to use one."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    if hidden or _NONE_VISIBLE in str(error):  # as in a Slurm job that asked for no GPU
        return False
    return torch.cuda.device_count() > 0 or any(_DEVICE_FOLDER.glob(_DEVICE_FILES))


def is_cpu_build(error: Exception) -> bool:
    return "not compiled with CUDA" in str(error)


def lacks_engine(error: BaseException) -> bool:
    """None of cuDNN's kernels could run: either the library is damaged, or the GPU is full."""
    return "unable to find an engine" in str(error)


def advice(error: Exception) -> str:
    """The likely cause of `error`, and how to fix it."""
    text = str(error)
    if is_cpu_build(error):
        return f"This PyTorch is for the CPU only. To use a GPU, {_OTHER_BUILD.format('CUDA')}."
    if any(fault in text for fault in _DRIVER_FAULTS):
        return (
            f"The NVIDIA driver does not support CUDA {torch.version.cuda}, which this PyTorch "
            "needs. Update the driver and restart the machine, or "
            f"{_OTHER_BUILD.format('the CUDA version that nvidia-smi shows')}."
        )
    if "no kernel image" in text or "not compatible with devices" in text:
        major, minor = torch.cuda.get_device_capability()
        return (
            f"The {torch.cuda.get_device_name()} has compute capability {major}.{minor}, but this "
            f"PyTorch was built for {', '.join(torch.cuda.get_arch_list())}. Use another GPU, or "
            f"{_OTHER_BUILD.format('this GPU')}."
        )
    if "cudnn" in text.casefold() or lacks_engine(error):
        return _library_advice("cuDNN", "libcudnn*")
    if "cublas" in text.casefold():
        return _library_advice("cuBLAS", "libcublas*")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and _NONE_VISIBLE in text:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}. Unset it, or set it to the number of a GPU."
    return (
        "Check that nvidia-smi lists the GPU. If it does not, install the NVIDIA driver and "
        "restart the machine. A Docker container needs --gpus all, and a Slurm job needs --gpus."
    )


def _library_advice(library: str, files: str) -> str:
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    if others := [folder for folder in folders if any(Path(folder).glob(files))]:
        return (
            f"LD_LIBRARY_PATH makes PyTorch load {library} from {', '.join(others)} instead of its "
            "own copy. Run `unset LD_LIBRARY_PATH` and try again. On a cluster, do this on every "
            "node before `ray start`."
        )
    return (
        f"PyTorch's own copy of {library} may be damaged, or mixed with another version on this "
        f"machine. Install PyTorch in a new virtual environment, and remove any other {library}."
    )
