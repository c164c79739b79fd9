"""The pipeline's Prometheus metrics. They are in the default registry, beside the process's own."""

from prometheus_client import Counter, Gauge, Histogram

WATCH_EVENTS = Counter("slotstream_frame_events", "Events applied to the engine", ["cluster"])
SCHEDULING_EVENTS = Counter("slotstream_scheduling_events", "Events published", ["cluster", "type"])
DEAD_LETTERS = Counter("slotstream_dead_letters", "Inputs that were set aside", ["cluster"])
LOST_FRAMES = Counter("slotstream_lost_frames", "Frames that Kafka deleted before a worker read them")
STANDBY_REBUILDS = Counter("slotstream_standby_rebuilds", "Times that a standby could not follow its owner")
STORED_ROWS = Counter("slotstream_stored_rows", "Ledger records and events written to ClickHouse")
RETRIES = Counter("slotstream_retries", "Attempts that failed and are made again", ["service"])
CYCLE_SECONDS = Histogram(
    "slotstream_cycle_seconds",
    "Time taken by a scheduling cycle",
    ["cluster"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
)
WAITING_JOBS = Gauge("slotstream_waiting_jobs", "Jobs that wait to be placed", ["cluster"])
STREAM_TIME = Gauge("slotstream_stream_time_seconds", "When the last applied frame was seen", ["cluster"])
LAG = Gauge("slotstream_lag_records", "Records not yet consumed", ["topic", "partition"])
OUTBOX_BATCHES = Gauge("slotstream_outbox_batches", "Batches that wait on disk for ClickHouse")
