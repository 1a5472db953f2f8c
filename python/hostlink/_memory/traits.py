import dataclasses

from .. import _core
from .._arrays.streams import parse_device


@dataclasses.dataclass(frozen=True)
class DeviceTraits:
    """What one device can do. A machine may have devices of several kinds.

    Attributes:
        paradigm: Which memory it and the host can both use: "limited", "managed_only",
            "software_coherent" or "hardware_coherent".
        pci_bus_id: Empty for a device that is on no bus.
        numa_node: The nearest one, or -1 if the system names none.
        direct_host_access: The host can use managed memory on the device without migrating it.
        host_atomics: Atomics on mapped host memory are atomic against the host's too.
        host_mapping: Kernels can use pinned host memory.
        host_registration: Memory can be pinned where it is.
        read_only_registration: Even if the process cannot write it.
        peers: The devices whose memory it reaches by P2P.
        gpudirect_storage: The device supports it, and the nvidia-fs module is loaded.
    """

    __module__ = "hostlink"

    name: str
    pci_bus_id: str
    numa_node: int
    paradigm: str
    managed_memory: bool
    direct_host_access: bool
    host_atomics: bool
    copy_engines: int
    host_mapping: bool
    host_registration: bool
    read_only_registration: bool
    peers: tuple[int, ...]
    gpudirect_rdma: bool
    gpudirect_storage: bool


def device_count() -> int:
    """The number of devices, or 0 where there is no usable driver. It creates no context."""
    return _core.device_count()


def emulated() -> bool:
    """Whether HOSTLINK_DEVICE selects the emulated device, on which CUDA kernels cannot run."""
    return _core.emulated()


def traits_of(device: object = None) -> DeviceTraits:
    """The traits of a device, named as for `to_device`. It creates no context."""
    _core.enter()
    return DeviceTraits(**_core.traits_of(parse_device(device)))
