"""Layouts from the XML of hwloc (versions 1 to 3) and of NCCL."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError, fromstring

from gyroweave.errors import InputError
from gyroweave.fabric.node import cpus, sysfs
from gyroweave.fabric.node.layout import AMAZON, Core, Device, Layout, best_kind, numbered

_NVIDIA = "0x10de"
_SLINGSHOT = ((0x17DB, 0x0501), (0x1590, 0x0371))
_PCI_TYPE = re.compile(r"([0-9a-f]{4}) \[([0-9a-f]{4}):([0-9a-f]{4})\]")


def from_xml(text: str, source: str) -> Layout:
    if "<!ENTITY" in text:
        raise InputError("a topology has no use for XML entities")
    try:
        top = fromstring(text.strip())
        if top.tag == "topology":
            return _from_hwloc(top, source)
        if top.tag == "system":
            return _from_nccl(top, source)
    except InputError:
        raise
    except (ParseError, ValueError, RecursionError) as error:
        raise InputError(f"the XML cannot be read: {error}") from error
    raise InputError(f"<{top.tag[:40]}> is neither hwloc's <topology> nor NCCL's <system>")


def _walk(element: Element, tag: str, *above: Element) -> Iterator[tuple[Element, ...]]:
    """Each element with that tag, after its ancestors."""
    for child in element.findall(tag):
        yield (*above, child)
        yield from _walk(child, tag, *above, child)


def _cpuset(element: Element) -> frozenset[int]:
    return cpus.parse_mask(element.get("cpuset", ""))


def _from_hwloc(top: Element, source: str) -> Layout:
    paths = list(_walk(top, "object"))
    numa_of: dict[int, int] = {}
    for *_, node in paths:
        if node.get("type") == "NUMANode":
            # Fast or far memory repeats the CPUs of an ordinary node, under a higher number.
            index = int(node.get("os_index", "0"))
            numa_of |= {cpu: min(index, numa_of.get(cpu, index)) for cpu in _cpuset(node)}
    threads: dict[tuple[Element, int], list[int]] = {}
    gpus, nics = [], []
    for *above, element in paths:
        of_type = {parent.get("type"): parent for parent in above}
        if element.get("type") == "PU":
            package = int(of_type.get("Package", of_type.get("Socket", top)).get("os_index", "0"))
            core = of_type.get("Core", element)
            threads.setdefault((core, package), []).append(int(element.get("os_index", "")))
        elif element.get("type") == "PCIDev":
            near = next((_cpuset(e) for e in reversed(above) if e.get("cpuset")), frozenset[int]())
            place = (
                element.get("pci_busid", ""),
                tuple(sorted({numa_of.get(cpu, 0) for cpu in near})),
                tuple(e.get("bridge_pci", "") for e in above if e.get("type") == "Bridge"),
            )
            if ids := _PCI_TYPE.match(element.get("pci_type", "")):
                pci_class, vendor, model = (int(word, 16) for word in ids.groups())
                if kind := sysfs.gpu_vendor(pci_class, vendor):
                    gpus.append(Device("", kind, *place))
                elif nic := _hwloc_nic(element, pci_class, vendor, model):
                    nics.append(Device(nic[0], nic[1], *place))
    cores = (
        Core(numa_of.get(min(own), 0), tuple(sorted(own)), package)
        for (_, package), own in threads.items()
    )
    return Layout(source, tuple(sorted(cores)), numbered(gpus), best_kind(nics))


def _hwloc_nic(element: Element, pci_class: int, vendor: int, model: int) -> tuple[str, str] | None:
    """The name and kind of a NIC."""
    names = {child.get("osdev_type"): child.get("name", "") for child in element.iter("object")}
    # Version 3 turned the types into bits: 16 for a network, and 32 for OpenFabrics.
    interface = names.get("2") or names.get("16") or ""
    rdma = names.get("3") or names.get("48") or names.get("32") or ""
    if (vendor, model) in _SLINGSHOT or interface.startswith("hsn"):
        return interface.replace("hsn", "cxi") if interface.startswith("hsn") else "", "slingshot"
    if pci_class >> 8 != 2 and pci_class != 0xC06:
        return None
    if rdma or pci_class in (0x207, 0xC06):
        return rdma, "efa" if vendor == AMAZON else "infiniband"
    return (interface, "ethernet") if interface else None


def cores_of(numa: int, own: frozenset[int], threads: int, package: int) -> list[Core]:
    """Linux numbers the first thread of every core before any second one."""
    ordered = sorted(own)
    count = len(ordered) // threads
    return [Core(numa, tuple(ordered[index::count]), package) for index in range(count)]


def _from_nccl(top: Element, source: str) -> Layout:
    domains: dict[int, frozenset[int]] = {}
    gpus, nics = [], []
    for domain in top.findall("cpu"):
        numa = max(0, int(domain.get("numaid", "0")))
        domains[numa] = cpus.parse_mask(domain.get("affinity", ""))
        for *above, element in _walk(domain, "pci"):
            bridges = tuple(bridge.get("busid", "") for bridge in above)
            place = (element.get("busid", "").lower(), (numa,), bridges)
            pci_class = int(element.get("class", "0"), 16) >> 8
            vendor = int(element.get("vendor", _NVIDIA), 16)
            if kind := sysfs.gpu_vendor(pci_class, vendor):
                gpus.append(Device("", kind, *place))
            elif pci_class >> 8 == 2:
                name = next((net.get("name", "") for net in element.iter("net")), "")
                rdma = pci_class == 0x207 or name.startswith("mlx")
                kind = "efa" if vendor == AMAZON else "infiniband" if rdma else "ethernet"
                nics.append(Device(name, kind, *place))
    total = sum(map(len, domains.values()))
    if total != len(frozenset[int]().union(*domains.values())):
        raise InputError("two <cpu> elements have CPUs in common")
    # The file names no threads. They show when each node's CPUs repeat in the upper half.
    paired = len(domains) > 1 and all(
        {(cpu + total // 2) % total for cpu in own} == own for own in domains.values()
    )
    cores = (c for n, own in domains.items() for c in cores_of(n, own, 2 if paired else 1, n))
    return Layout(source, tuple(sorted(cores)), numbered(gpus), best_kind(nics))
