"""The call that parks."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ... import _core
from ..._arrays import torch_graphs, torch_pools
from ..._base.arguments import AUTOMATIC, PAGEABLE, parse_memory
from ..._base.messages import some_of, warn
from .._compat.tensors import Step, without_torch_function
from .._inventory import Inventory, Role, StorageEntry, may_hold_tensors
from .._residency import parking
from .._residency.guards import Owner, Source
from .._residency.module_calls import prepare_classes
from .._residency.parking import Holding
from .._residency.record import records_under, refuse_capture
from .._residency.steps import run_at_once
from .._residency.strays import add_strays
from .device_park import DevicePark
from .discarding import discard_among
from .handle import Parked
from .report import ParkReport, Stayed


def inventory_of(things: Sequence[object], done: str) -> Inventory:
    for each in things:
        if each is not None and not may_hold_tensors(each):
            raise TypeError(
                f"{type(each).__name__} cannot be {done}. Give modules, optimizers, tensors, or "
                "containers and objects that hold tensors."
            )
    return Inventory(*things, with_data=True)


def movable_in(inventory: Inventory) -> tuple[list[StorageEntry], list[Stayed]]:
    """The storages to park, and the device arrays that must stay. Call it without torch functions.

    A warning names those of them that the user gave, and that no attribute merely led to.
    """
    on_device = [each for each in inventory.storages if each.is_on_device]
    add_strays(on_device)
    movable, stayed = [], []
    named = [each.name for each in inventory.unreachable if not each.is_attribute]
    stayed += [
        Stayed(name, size, "It is not a tensor that PyTorch can free.")
        for name, size, _ in inventory.unreachable
    ]
    for entry in on_device:
        is_attribute = all(user.role is Role.ATTRIBUTE for user in entry.users)
        if is_attribute and any(isinstance(each, nn.Parameter) for each in entry.tensors):
            reason = "It is a parameter, and no module that was given has it."
            stayed.append(Stayed(entry.name, entry.nbytes, reason))
        elif entry.address and not entry.storage.resizable():
            stayed.append(Stayed(entry.name, entry.nbytes, "Its storage does not own its memory."))
            named += [] if is_attribute else [entry.name]
        else:
            movable.append(entry)
    if named:
        warn(
            f"hostlink did not park {some_of(named)}. It parks tensors in PyTorch's own memory, "
            "within modules, optimizers, containers and objects that hold only data."
        )
    return movable, stayed


def _buckets_in(modules: Sequence[nn.Module]) -> Iterator[Stayed]:
    for each in modules:
        if isinstance(each, DistributedDataParallel):
            trained = [weight for weight in each.parameters() if weight.requires_grad]
            # Gradients that are views of the buckets take those with them.
            if not (each.gradient_as_bucket_view and all(w.grad is not None for w in trained)):
                yield Stayed(
                    "DistributedDataParallel's buckets",
                    sum(weight.nbytes for weight in trained),
                    "They are in reach only as gradients, with gradient_as_bucket_view=True.",
                )


def _stop_streaming(inventory: Inventory) -> int:
    """Has offloaded models give their buffers up until their next use. Returns their size."""
    records = records_under(each.tensor for each in inventory.tensors)
    for spiller in {each.spiller for each in records if each.spiller}:
        spiller.drop_ahead()
    weights = records_under(each.tensor for each in inventory.weights)
    return sum(streamer.stop() for streamer in {each.streamer for each in weights if each.streamer})


def _park(
    inventory: Inventory, entries: list[StorageEntry], discarded: Inventory, holding: Holding
) -> tuple[list[DevicePark], int]:
    by_device = defaultdict(list)
    for entry in entries:
        by_device[entry.device].append(entry)
    buffer_bytes = _stop_streaming(inventory)
    parks = [DevicePark(*each) for each in by_device.items()]
    dropped = discard_among(discarded, [entry for each in parks for entry in each.entries])
    updates = [each.store(dropped, holding) for each in parks]

    @functools.cache
    def steps() -> list[Step]:
        records = {entry: record for each in parks for entry, record in each.records.items()}
        vacating = parking.vacating(records, [*inventory.modules, *inventory.optimizers])
        return [*vacating, *(step for each in parks for step in each.steps(holding.keep))]

    for each, update in zip(parks, updates, strict=True):
        each.moved_bytes += update(steps)
    run_at_once(steps())
    parking.release_device_memory()
    if torch_graphs.is_any_captured():
        torch_graphs.after_captures.add(parking.release_device_memory)
    for each in parks:
        each.free()
    return parks, buffer_bytes


def park_entries(
    inventory: Inventory,
    entries: list[StorageEntry],
    discarded: Inventory,
    holding: Holding,
    stayed: Sequence[Stayed] = (),
) -> Parked:
    """Call it without torch functions."""
    nbytes = sum(each.nbytes for each in entries)

    def run() -> tuple[list[DevicePark], int]:
        parking_them = functools.partial(_park, inventory, entries, discarded, holding)
        return torch_pools.alone(lambda: torch_pools.paused(parking_them, retiring=True))

    parks, buffer_bytes = _core.beside_captures(entries[0].device, run) if entries else run()
    records = [record for each in parks for record in each.records.values()]
    report = ParkReport(
        freed_bytes=buffer_bytes + sum(each.freed_bytes for each in parks),
        moved_bytes=sum(each.moved_bytes for each in parks),
        discarded_bytes=sum(each.nbytes for each in records if each.source is Source.ZEROS),
        held_bytes=_core.usage_of([each.stored for each in records])[0],
        stayed=(*stayed, *(item for each in parks for item in each.stayed)),
    )
    owners: list[Owner] = [*inventory.modules, *inventory.optimizers]
    return Parked(
        [held for each in parks for held in each.held], owners, holding.keep, nbytes, report
    )


def park(
    *things: object,
    discard: object = None,
    unchanged: bool = False,
    memory: str = "auto",
    pack: bool = True,
) -> Parked:
    """Moves tensors' values to the host, and gives their GPU memory back to the device.

    It first waits for the work on their devices. Until `resume`, computing with them raises, and
    their values can still be saved, copied and replaced. What is parked already is not moved again,
    and the new handle resumes it too. Tensors in `stable_memory` keep their addresses, and the pool
    of the graphs that use them is parked with them.

    Args:
        things: Modules, with their parameters, gradients, buffers and other tensors; optimizers,
            with their state; tensors; and any nesting of containers and of objects that hold only
            data, such as a KV cache. Tensors on the host are left alone.
        discard: More of such things, whose values do not matter. They are freed with no copy, and
            are zeros from then on.
        unchanged: Has `resume` keep the host's copy. The next park then moves only the storages
            whose checksums have changed, into the memory that they had.
        memory: As for `hostlink.stash`, but "auto" pins only a copy that is to be kept.
        pack: As for `hostlink.stash`.

    Raises:
        TypeError: Something is none of those.
        hostlink.Error: The host has too little memory. Nothing has been parked.
    """
    _core.enter()
    kind = parse_memory(memory, auto=AUTOMATIC if unchanged else PAGEABLE)
    discarded = inventory_of([discard], "discarded")
    inventory = inventory_of([*things, discard], "parked")
    refuse_capture("parked or resumed")
    prepare_classes(inventory.modules)
    with without_torch_function():
        entries, stayed = movable_in(inventory)
        stayed += _buckets_in(inventory.modules) if entries else ()
        holding = Holding(kind, bool(pack), bool(unchanged))
        return park_entries(inventory, entries, discarded, holding, stayed)
