"""The summary, the details and the document that `top node` prints."""

from collections.abc import Iterator, Sequence
from typing import Any

from streams.kube.gpu.details import GIB
from streams.terminal import printable
from streams.texttable import table_lines
from streams.topnode import text
from streams.topnode.node import Node
from streams.topnode.processors import supported_node_processors
from streams.topnode.share import ShareNode

_RULE = 99
_SHARE_RULE = 107


def list_node_details(nodes: Sequence[Node]) -> dict[str, list[dict[str, Any]]]:
    """The document of `-o json` and `-o yaml`. All four lists are always there."""
    return {
        processor.key: [node.to_node_info() for node in nodes if node.type == processor.node_class.type]
        for processor in sorted(supported_node_processors(), key=lambda processor: processor.key)
    }


def summary_row(node: Node) -> dict[str, Any]:
    """A row of `-o csv`."""
    return {
        "cluster": node.cluster,
        "name": node.name,
        "ip": node.ip,
        "role": node.role,
        "status": node.status,
        "type": node.type,
        "dialect": node.inventory.dialect,
        "model": node.model,
        "pool": node.pool,
        "totalGPUs": node.total_gpus,
        "allocatedGPUs": node.allocated_gpus,
        "availableGPUs": node.available_gpus,
        "unhealthyGPUs": node.unhealthy_gpus,
    }


def display_node_details(nodes: Sequence[Node], *, named: bool = False) -> str:
    """The text of `top node -d`. Nodes that were `named` get no totals, as they are not the cluster."""
    blocks = [node.wide_format() for node in nodes]
    footer = [] if named else list(_footer(nodes))
    return "\n".join([f"\n{'-' * _RULE}\n".join(blocks), *footer]) + "\n"


def display_node_summary(nodes: Sequence[Node], *, named: bool = False) -> str:
    """The text of `top node`. If the nodes were `named` and are of several classes, totals are left out."""
    modes = {node.mode for node in nodes}
    shown = {
        "CLUSTER": len({node.cluster for node in nodes}) > 1,
        "GPU(Mode)": len(modes - {Node.mode}) > 1,
        "DUTY_CYCLE": any(node.metrics for node in nodes),
        "UNHEALTHY": any(node.unhealthy_gpus for node in nodes),
    }
    rows = [_cells(node, all_share=modes == {ShareNode.mode}) for node in nodes]
    headings = [heading for row in rows[:1] for heading in row if shown.get(heading, True)]
    lines = list(table_lines(headings, ([row[heading] for heading in headings] for row in rows)))
    if not (named and len(modes) > 1):
        lines += _footer(nodes)
    return "\n".join(lines) + "\n"


def _cells(node: Node, *, all_share: bool) -> dict[str, str]:
    cells = {"NAME": node.name, "IPADDRESS": node.ip, "ROLE": node.role or "<none>", "STATUS": node.status}
    if all_share and isinstance(node, ShareNode):
        cells |= {
            "GPUs(Allocated/Total)": f"{text.count(node.allocated_gpus)}/{text.count(node.total_gpus)}",
            "GPU_MEMORY(Allocated/Total)": _memory(node.allocated_memory, node.total_memory),
            "GPU_CORE(Allocated/Total)": f"{node.allocated_cores}/{node.total_cores}"
            if node.total_cores
            else "__",
        }
    else:
        cells |= {
            "GPU(Total)": text.count(node.total_gpus),
            "GPU(Allocated)": text.count(node.allocated_gpus),
        }
    duty_cycles = [metric.duty_cycle for metric in node.metrics if metric.duty_cycle is not None]
    return cells | {
        "GPU(Mode)": node.mode,
        "GPU(Available)": text.count(node.available_gpus),
        "DUTY_CYCLE": text.percent(sum(duty_cycles), 100 * len(duty_cycles)) if duty_cycles else "N/A",
        "MODEL": node.model or "<none>",
        "POOL": node.pool,
        "CLUSTER": node.cluster,
        "UNHEALTHY": text.count(node.unhealthy_gpus),
    }


def _memory(allocated: int, total: int) -> str:
    return f"{allocated / GIB:.1f}/{text.gibibytes(total)}"


def _footer(nodes: Sequence[Node]) -> Iterator[str]:
    modes = {node.mode for node in nodes}
    if not modes - {Node.mode}:
        return
    shares = [node for node in nodes if isinstance(node, ShareNode)] if len(modes) == 1 else []
    scope = _scope({node.inventory.resource for node in nodes} if len(modes) == 1 else set())
    total = sum(node.total_gpus for node in nodes)
    yield "-" * (_SHARE_RULE if shares else _RULE)
    yield f"Allocated/Total GPUs {scope}"
    yield text.ratio(sum(node.allocated_gpus for node in nodes), total)
    if shares:
        held, memory = (
            sum(node.allocated_memory for node in shares),
            sum(node.total_memory for node in shares),
        )
        yield f"Allocated/Total GPU Memory {scope}"
        yield f"{_memory(held, memory)}({text.percent(held, memory)})"
    if cores := sum(node.total_cores for node in shares):
        yield f"Allocated/Total GPU Core {_scope({node.cores_resource for node in shares})}"
        yield text.ratio(sum(node.allocated_cores for node in shares), cores)
    yield f"Available/Total GPUs {scope}"
    yield text.ratio(sum(node.available_gpus for node in nodes), total)
    if unhealthy := sum(node.unhealthy_gpus for node in nodes):
        yield f"Unhealthy/Total GPUs {scope}"
        yield text.ratio(unhealthy, total)


def _scope(resources: set[str]) -> str:
    named = printable(", ".join(sorted(resources - {""})))
    return f"of nodes which own resource {named} In Cluster:" if named else "In Cluster:"
