"""An upgrade of Faust or aiokafka that drops a private name must fail here, and not be silently ignored."""

import ast
import inspect
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from streams.agents import faust_overrides
from streams.kafka import aiokafka_overrides

OVERRIDES = [Path(module.__file__) for module in (faust_overrides, aiokafka_overrides)]
SUBCLASSES = [
    each
    for each in vars(faust_overrides).values()
    if inspect.isclass(each) and each.__module__ == faust_overrides.__name__
]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_attributes(source):
    nodes = ast.walk(ast.parse(source))
    return [node for node in nodes if isinstance(node, ast.Attribute) and is_private(node.attr)]


def library_names(subclass):
    """What the classes of Faust and its service library define or declare."""
    bases = [base for base in subclass.__mro__ if not base.__module__.startswith("streams.")]
    return {name for base in bases for name in (*vars(base), *inspect.get_annotations(base))}


@pytest.mark.parametrize("subclass", SUBCLASSES, ids=lambda each: each.__name__)
def test_faust_has_every_name_that_is_overridden_or_used(subclass):
    source = inspect.getsource(subclass)
    defined = {
        node.name
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    used = {node.attr for node in private_attributes(source)}
    assert (defined | used) - {"commit_offset", "rejoin_group", "share"} <= library_names(subclass)


async def test_aiokafka_has_every_private_name_that_is_used():
    """Neither client is started, so nothing is contacted."""
    clients = {"consumer": AIOKafkaConsumer(), "producer": AIOKafkaProducer()}
    used = private_attributes(inspect.getsource(aiokafka_overrides))
    missing = [ast.unparse(node) for node in used if not hasattr(clients[node.value.id], node.attr)]
    has_sender_task = hasattr(type(clients["producer"]._sender), "sender_task")
    for client in clients.values():
        await client.stop()
    assert used and not missing and has_sender_task


def test_no_other_file_reaches_into_a_library():
    files = [file for path in OVERRIDES for file in path.parent.glob("*.py") if file not in OVERRIDES]
    used = [node for file in files for node in private_attributes(file.read_text())]
    assert {ast.unparse(node.value) for node in used} == {"self"}
