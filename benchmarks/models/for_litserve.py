"""Run as: python for_litserve.py WORK PORT WORKERS FRONT_ENDS FAST_QUEUE [BATCH_TIMEOUT]"""

import sys

import litserve
import work


class Function(litserve.LitAPI):
    def __init__(self, name):
        super().__init__()
        self.function = getattr(work, name)

    def decode_request(self, request):
        return request

    def predict(self, arguments):
        return self.function(**arguments)


class Embedder(litserve.LitAPI):
    def setup(self, device):
        import embedder

        self.model = embedder.Embedder()
        self.model.warmup()

    def decode_request(self, request):
        return request["text"]

    def predict(self, texts):
        return self.model.embed(texts)

    def encode_response(self, vector):
        return vector.tolist()


if __name__ == "__main__":
    name, port, workers, front_ends, fast_queue, *timeout = sys.argv[1:]
    if name == "embed":
        api = Embedder(max_batch_size=16, batch_timeout=float(*timeout), api_path="/embed")
    else:
        api = Function(name)
    server = litserve.LitServer(
        api, accelerator="cpu", workers_per_device=int(workers), fast_queue=fast_queue == "True"
    )
    server.run(
        host="127.0.0.1",
        port=int(port),
        num_api_servers=int(front_ends),
        log_level="warning",
        generate_client_file=False,
    )
