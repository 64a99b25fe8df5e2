"""The campaign's setting, which its workers, clients and checker all go by."""

DISPATCHERS = 3
DISPATCHER_NAMES = [f"dispatcher-{number}" for number in range(DISPATCHERS)]
WORKERS = {"calls": 3, "models": 3, "chats": 3, "pulled": 2, "slow": 1}
SLOTS = 3  # As many as there are dispatchers, so none that has joined needs to borrow.
QUICK_SLOTS = {"http": SLOTS * WORKERS["calls"], "chat": SLOTS * WORKERS["chats"]}
CAPS = {"calls": SLOTS, "loads": 1}
MODELS_PER_WORKER = 2
MODELS = [f"m{number}" for number in range(8)]
LOAD_TIME = 0.1
WORK_TIMES = (0.02, 0.05, 0.2, 0.6)
CHAT_TIMES = (0.1, 0.4, 0.8)
# The pool that serves each kind of call.
POOLS = {"http": "calls", "grpc": "calls", "model": "models", "chat": "chats", "slow": "slow"}
FAST_FAILURES = ("429", "503", "500", "404", "error event")
SLOW_WORK = 7.0  # It outlasts a dispatcher, and the shortest hold on its slots.
# The longest wait for what must come. No promised delay is over 20 s here: a share opens after
# 2 s of silence and twice the longest work, which a round's faults can stretch to 8 s.
PATIENCE = 45.0
PULL_TOKEN = "campaign"
