"""Send ten messages at once, and show where each one's time went.

python client.py [ws://127.0.0.1:8080]
"""

import json
import sys
import time

from websockets.sync.client import connect

MESSAGES = 10

with connect(sys.argv[1] if sys.argv[1:] else "ws://127.0.0.1:8080") as socket:
    began = time.monotonic()
    for number in range(MESSAGES):
        socket.send(f"message {number}")
    answers = [json.loads(socket.recv()) for _ in range(MESSAGES)]
    took = time.monotonic() - began

for answer in sorted(answers, key=lambda answer: answer["text"]):
    if "error" in answer:
        sys.exit("{text} failed: {error}".format(**answer))
    print("{text}  {worker}  wait {wait_ms:4.1f} ms  work {work_ms:4.1f} ms".format(**answer))
workers = {answer["worker"] for answer in answers}
print(f"{MESSAGES} calls on {len(workers)} workers in {took * 1000:.0f} ms")
