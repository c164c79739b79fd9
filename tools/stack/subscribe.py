"""Prints scheduling events as they happen. It needs nothing of slotstream, only a Kafka client."""

import asyncio
import json
import sys
from contextlib import suppress

from aiokafka import AIOKafkaConsumer


async def main(brokers: str) -> None:
    async with AIOKafkaConsumer(
        "slotstream.scheduling-events", bootstrap_servers=brokers, auto_offset_reset="earliest"
    ) as consumer:
        async for record in consumer:
            event = json.loads(record.value)
            print(event["time"], event["type"], event["subject"], flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m tools.stack.subscribe HOST:PORT")
    with suppress(KeyboardInterrupt):
        asyncio.run(main(sys.argv[1]))
