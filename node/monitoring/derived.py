"""INFO's fields that follow from others, on a node and over the sums that a proxy makes."""

from slotwise.node.engine.interfaces import InfoSections
from slotwise.node.engine.memory_limit import human_size

_ALSO_FOR_PEOPLE = """
    used_memory used_memory_rss used_memory_peak total_system_memory used_memory_lua
    used_memory_vm_total used_memory_scripts maxmemory
"""


def add_derived_fields(sections: InfoSections) -> None:
    if "used_memory" in sections.get("memory", {}):
        _derive_memory(sections["memory"])
    if "current_save_keys_total" in sections.get("persistence", {}):
        _derive_persistence(sections["persistence"])


def _derive_memory(fields: dict[str, object]) -> None:
    def size(name: str) -> int:
        return _number(fields, name)

    used, resident = size("used_memory"), size("used_memory_rss")
    allocated = size("allocator_resident")
    dataset = _percent(size("used_memory_dataset"), used - size("used_memory_startup"))
    fields |= {
        "used_memory_peak_perc": f"{_percent(used, size('used_memory_peak'))}%",
        "used_memory_dataset_perc": f"{dataset}%",
        "used_memory_scripts": size("used_memory_scripts_eval") + size("used_memory_functions"),
        "mem_fragmentation_ratio": f"{resident / used:.2f}",
        "mem_fragmentation_bytes": resident - used,
        "rss_overhead_ratio": f"{resident / (allocated or resident):.2f}",
        "rss_overhead_bytes": resident - allocated,
        "mem_clients_slaves": size("mem_clients_slaves"),
        "mem_total_replication_buffers": size("mem_clients_slaves"),
        "mem_cluster_links": size("mem_cluster_links"),
    }
    fields |= {f"{name}_human": human_size(size(name)) for name in _ALSO_FOR_PEOPLE.split()}


def _derive_persistence(fields: dict[str, object]) -> None:
    saved, total = (_number(fields, f"current_save_keys_{each}") for each in ("processed", "total"))
    fields["current_fork_perc"] = _percent(saved, total)
    fields["aof_pending_rewrite"] = fields["aof_rewrite_scheduled"]


def _number(fields: dict[str, object], name: str) -> int:
    return int(str(fields.get(name, 0)))


def _percent(part: int, whole: int) -> str:
    return f"{100 * part / whole if whole else 0:.2f}"
