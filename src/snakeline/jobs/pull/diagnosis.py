"""Why a worker that is alive does not ask for jobs, and the cure."""

from snakeline.core.text import one_line

SHARES_A_DIRECTORY = (
    "it reports other workers' jobs as its own, and so has stopped asking for more. RunPod's SDK "
    "1.7.12 to 1.10.0 does that when workers share a working directory. Upgrade to 1.10.1 or "
    "later, or start each worker in a directory of its own"
)
HOLDS_A_STALE_JOB = (
    "it reports a job that it does not hold, and asks for no more. Its handler may be stuck, or it "
    "was killed and its pinger lives on, or it has read another worker's .runpod_jobs.pkl (SDK "
    "1.7.12 to 1.10.0). Delete that file, and restart it in a directory of its own"
)
NEVER_ASKS = (
    "it pings, but does not ask for jobs. It may have been killed while its pinger lives on, or "
    "its takes are refused because ~/.runpod/config.toml replaces its token. Check its log and "
    "RUNPOD_WEBHOOK_GET_JOB, and restart it"
)
SHARES_AN_ID = "several processes ask under this name; give each its own RUNPOD_POD_ID"


def failed_check(reason: str) -> str:
    return f"it failed the SDK's start-up check ({one_line(reason, 300)})"
