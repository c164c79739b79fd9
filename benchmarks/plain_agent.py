"""The peer of `benchmarks.worker`: Faust as its tutorial uses it, one record and one table write an event."""

import sys

import faust

address, name, folder = sys.argv[1:4]
app = faust.App(
    name,
    broker=f"kafka://{address}",
    datadir=folder,
    topic_partitions=1,
    # Only so that the benchmark sees its progress in time.
    broker_commit_interval=0.5,
    web_enabled=False,
)
pods = app.Table("pods")


@app.agent(app.topic(f"{name}.cluster-events"))
async def track(events):
    async for event in events:
        uid = event["object"]["metadata"]["uid"]
        if event["type"] == "delete":
            pods.pop(uid, None)
        else:
            pods[uid] = event["object"]


faust.Worker(app, loglevel="ERROR", quiet=True).execute_from_commandline()
