"""`slotstream job`."""

from streams.cli import LazyGroup

command = LazyGroup(
    "job",
    "Submit and follow Kubeflow training jobs.",
    {
        "render": ("job_render", "Print the PyTorchJob, TFJob or MPIJob for a short spec."),
        "apply": ("job_apply", "Create the job, or bring it up to date."),
        "status": ("job_status", "Show a job's phase, roles, GPU-hours and cost."),
        "logs": ("job_logs", "Show links to a job's logs, or stream the logs."),
        "delete": ("job_delete", "Delete a job and its pods."),
    },
)
