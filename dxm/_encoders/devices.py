"""The device that pretrained encoders run on. No store records it."""

from importlib.util import find_spec

from dxm._encoders.pretrained.recipe import INT8, PRECISIONS
from dxm._errors import InputError
from dxm._extras import how_to_add
from dxm._runtime.tasks import run_task

CPU = "cpu"


def require_device(device: str) -> None:
    """In this process. PyTorch is slow to import, and the default needs none of it."""
    if device == CPU:
        return
    if find_spec("torch") is None:
        raise InputError(f"--device {device} needs torch. {how_to_add('extract')}")
    import torch

    present = [CPU]
    if torch.accelerator.is_available():
        kind = torch.accelerator.current_accelerator().type
        present += [f"{kind}:{number}" for number in range(torch.accelerator.device_count())]
    name = str(device)
    if name.removesuffix(":0") not in [one.removesuffix(":0") for one in present]:
        raise InputError(
            f"There is no device {name!r}: PyTorch {torch.__version__} finds only "
            f"{' and '.join(present)}. Name another with --device."
        )


def require_device_on_workers(device: str) -> None:
    """A cluster's workers may have a GPU where its client has none."""
    if device != CPU:
        run_task("check-device", require_device, device)


def check_precision(precision: str, device: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"precision is {' or '.join(PRECISIONS)}, not {precision!r}.")
    if precision == INT8 and device != CPU:
        raise InputError(f"--precision int8 is for the CPU, so it can't go with --device {device}.")
