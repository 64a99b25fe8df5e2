"""The reasons for which a worker may not take work.

Each is one bit of `Worker.blocks`, and only its owner sets or clears it. So lifting one block never
undoes another. They are plain numbers because every choice of a worker tests them.
"""

from typing import Final

DOWN: Final = 1 << 0  # Health probes own this one.
DRAINED: Final = 1 << 1  # The operator.
LEAVING: Final = 1 << 2  # The worker's fleet, which will stop it or has ceased to list it.
STANDBY: Final = 1 << 3  # A roll-out: it is new and not yet tried, or old and kept in reserve.
SCALING_IN: Final = 1 << 4  # The autoscaler of a Deployment, before it removes the pod.
SCALING_IN_ELSEWHERE: Final = 1 << 5  # The same, on another dispatcher of the group.
EJECTED: Final = 1 << 6  # Ejection, like the next two. An ejected worker still takes trials.
RESTING: Final = 1 << 7
ON_TRIAL: Final = 1 << 8
RESERVED_ELSEWHERE: Final = 1 << 9  # The ledger: another dispatcher has an older ticket for it.
NOT_ASKING: Final = 1 << 10  # A worker that pulls its jobs.
SILENT: Final = 1 << 11  # Stalls: it is busy, and answers neither its probes nor anything else.
SUSPENDED: Final = 1 << 12  # Its server is well, but someone has put it to sleep or paused it.
CANARY: Final = 1 << 13  # It is new and has been failing, so the old workers try the next requests.

DRAINING: Final = DRAINED | LEAVING | STANDBY | SCALING_IN | SCALING_IN_ELSEWHERE
OUT_OF_SERVICE: Final = DOWN | DRAINING | EJECTED | SUSPENDED | CANARY
STOPS_FOLLOW_UPS: Final = DOWN | RESERVED_ELSEWHERE | NOT_ASKING | SUSPENDED
STOPS_NEW_WORK: Final = STOPS_FOLLOW_UPS | DRAINING | RESTING | ON_TRIAL | SILENT | CANARY
