ALTER TABLE ledger_queues ADD COLUMN IF NOT EXISTS defined Bool DEFAULT true;

-- `defined` is false for a queue that jobs name although it does not exist.
CREATE OR REPLACE VIEW queue_states AS
SELECT
    cluster, queue, time AS time_ms, fromUnixTimestamp64Milli(time, 'UTC') AS time_at,
    present, parent, open, weight, guarantee, capability, deserved, allocated, pending,
    runningJobs AS running_jobs, waitingJobs AS waiting_jobs, line, history, defined
FROM ledger_queues FINAL;
