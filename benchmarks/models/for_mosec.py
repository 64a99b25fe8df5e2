"""Serves the function WORK on WORKERS workers. mosec takes the command line for itself."""

import os

import mosec
import work

function = getattr(work, os.environ["WORK"])


class Function(mosec.Worker):
    def forward(self, arguments):
        return function(**arguments)


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Function, num=int(os.environ["WORKERS"]), route="/predict")
    server.run()
