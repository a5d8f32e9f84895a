"""A process that does to a gallery what test_many_processes.py tells it over a socket."""

import os
import shutil
import signal
import sys
from multiprocessing.connection import Client
from pathlib import Path

from vreid_infer import Gallery
from vreid_infer.retrieval.storage import shared_file


class Worker:
    def __init__(self, address):
        self.address = address
        self.gallery = None
        self.connect()

    def connect(self):
        self.orders = Client(self.address)
        self.orders.send(os.getpid())

    def serve(self):
        while True:
            try:
                name, *arguments = self.orders.recv()
            except (EOFError, ConnectionError):
                os._exit(0)
            if name == "fork":  # the child keeps the open gallery
                if not os.fork():
                    self.orders.close()
                    self.connect()
                continue
            try:
                answer = getattr(self, name)(*arguments)
            except Exception as error:
                answer = repr(error)
            self.orders.send(answer)

    def open(self, path):
        if self.gallery is not None:
            self.gallery.close()
        self.path = Path(path)
        self.gallery = Gallery(path, threads=1)

    def add(self, items, replace):
        vectors, cameras = zip(*items.values(), strict=True)
        self.gallery.add(vectors, list(items), cameras, replace=replace)

    def remove(self, keys):
        self.gallery.remove(keys)

    def search(self, query):
        hits = self.gallery.search(query, 10_000)
        return list(zip(hits.keys[0], hits.cameras[0], hits.scores[0].tolist(), strict=True))

    def copy(self, folder):
        for file in self.path.parent.glob(f"{self.path.name}*"):
            shutil.copy(file, folder)


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    shared_file.EMPTY_LOG_FROM = 400_000  # so that adds empty the log too
    Worker(sys.argv[1]).serve()
