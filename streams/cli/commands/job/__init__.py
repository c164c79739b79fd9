"""`slotstream job`."""

from streams.cli import LazyGroup

command = LazyGroup(
    "job",
    "Submit and follow Kubeflow training jobs; hold or bump any job.",
    {
        "render": ("job.render", "Print the PyTorchJob, TFJob or MPIJob for a short spec."),
        "apply": ("job.apply", "Create the job, or bring it up to date."),
        "list": ("job.list", "List the training jobs."),
        "status": ("job.status", "Show a job's phase, roles, GPU-hours and cost."),
        "logs": ("job.logs", "Show links to a job's logs, or stream the logs."),
        "hold": ("job.hold", "Keep a waiting job of any kind from starting."),
        "release": ("job.release", "Let a held job start."),
        "bump": ("job.bump", "Put a waiting job first, as an administrator."),
        "delete": ("job.delete", "Delete a job and its pods."),
    },
)
