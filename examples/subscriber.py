"""Print events with nothing but pyzmq: python subscriber.py [ENDPOINT]"""

import json
import sys

import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5556")
socket.subscribe("event/")  # or "event/doorbell/" for one label
while True:
    event = json.loads(socket.recv_multipart()[1])
    print(event["type"], event["label"], event["source"], event["onset"], flush=True)
